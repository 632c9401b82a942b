"""Starts the helper, and finishes the recording that it wrote."""
