"""A library's exec() is taken for the user's own code (scipy's array_api_compat.clone_module).

    perflat run -- python library_exec.py

Right: "Your own lines" has one row, the import below, with the stopwatch's time.
There is no `<module> <string>:1` row, as this file has no exec.
"""

import time

t = time.perf_counter()
print(f"STOPWATCH import {time.perf_counter() - t:.2f} s")
