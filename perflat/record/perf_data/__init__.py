"""Converts the files that Linux perf wrote into recordings.

`header` reads a file's description, and `unpacking` turns pipe mode, zstd and directories into plain records.
`events` chooses the event to show, `replay` has the helper convert its samples, and `caveats` says what is missing.
"""
