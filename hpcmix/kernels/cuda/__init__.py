"""A lowered program as CUDA: its text, and its launch."""
