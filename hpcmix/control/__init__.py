"""Decisions about precision: pure functions over frozen values."""
