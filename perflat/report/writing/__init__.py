"""Puts text, JSON and CSV on the terminal. It knows nothing of profiles."""
