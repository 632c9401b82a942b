"""Writes the files that users name, without losing what was there and without showing them to others."""
