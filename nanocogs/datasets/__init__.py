"""Other data than COGS and ReCOGS: users' files and predictions, new splits, and the builtin corpus."""
