"""Reads a trace of torch.profiler as a recording.

`parsing` streams the file's events, and `conversion` puts them into perflat's own tables. docs/gpu.md has the rules.
"""
