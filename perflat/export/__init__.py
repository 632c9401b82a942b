"""Writes profiles in other tools' formats.

Each format is a module with `write(profiles, file, ...)`. Several profiles are the ranks of one job.
"""
