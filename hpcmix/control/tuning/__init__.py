"""Self-tuning kernels, after SAGE: a greedy search, and checks on every call."""
