"""The forms into which operands are converted: what each costs, and what error it can cause."""
