"""Brings GPUs and traces into the model. docs/gpu.md has the rules.

`events` joins work to its launches, and `awaiting` finds what each synchronisation and each kernel waited for.
`streams` makes threads, spans and waits of that. The host's side comes from samples (`sampled_host`) or from a
trace's calls (`traced_stacks`, `traced_host`).
"""
