"""Surprisal beyond the paper: users' stimuli, other kinds of language model, and the link to accuracy."""
