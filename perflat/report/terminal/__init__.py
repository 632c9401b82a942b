"""One module for each view that a command prints."""
