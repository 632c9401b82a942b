"""Tells busy-waiting from work. Evidence is gathered wherever it arises, and verdict.py alone decides."""
