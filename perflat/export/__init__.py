"""Writes recordings in other tools' formats, one window of time after another.

Each format is a module with `write(job, file, ...)`, and with the sort `KEYS` that its windows must be ready for.
"""
