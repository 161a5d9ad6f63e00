"""Other targets, architectures and decoding rules than the paper's. nanocogs/plugins.py finds them by name."""
