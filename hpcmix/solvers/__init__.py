"""The built-in jobs, written on public names only."""
