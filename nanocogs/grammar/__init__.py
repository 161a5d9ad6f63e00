"""The parser that is no network: a grammar that is read off the training pairs."""
