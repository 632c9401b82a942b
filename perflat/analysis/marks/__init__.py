"""Replays what the program itself marked, regions and operators, into calls that nest on its threads."""
