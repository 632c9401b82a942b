"""perflat from a script or a notebook: `perflat.profile()` and `perflat.load()`."""
