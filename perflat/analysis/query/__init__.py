"""Answers questions about a finished Profile: filters it, labels its charges and adds them up into rows."""
