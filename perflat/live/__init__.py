"""Looks at a running process: once for `perflat dump`, and over its last few seconds for `perflat top`.

A dump must be quicker than importing numpy, so the modules that it uses need the standard library alone.
"""
