"""Follows each request of a server along its own critical path, and sums the requests up by name."""
