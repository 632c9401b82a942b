"""Cuts each thread's life into spans, each with a state and a stack. It looks at one thread at a time."""
