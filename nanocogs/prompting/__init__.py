"""Few-shot prompts for a language model: an addition, off the paper's path."""
