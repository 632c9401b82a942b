"""`perflat.region()`: the marker in region.py, and the stream of its events in events.py."""
