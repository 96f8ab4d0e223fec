"""The controller on unequal ranks, beside the best fixed plan: real ranks, and simulated ones."""
