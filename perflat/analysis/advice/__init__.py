"""Says in words what a profile means, and how far to trust it."""
