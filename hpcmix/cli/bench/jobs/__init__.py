"""The built-in jobs' time to solution, beside what a user would otherwise run."""
