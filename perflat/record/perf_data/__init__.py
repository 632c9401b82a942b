"""Converts the files that Linux perf wrote into recordings."""
