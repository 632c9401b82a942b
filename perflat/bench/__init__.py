"""`perflat bench`: times targets in fresh processes, across parameters."""
