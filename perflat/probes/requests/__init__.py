"""`perflat.request()` and the middlewares mark requests. threads.py and tasks.py follow their work from there."""
