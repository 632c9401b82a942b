"""What runs inside the profiled program. Standard library only, on Python 3.9 and later.

`record --ops` loads this package by its path, where perflat may not be installed. So its modules import
each other relatively, and nothing else of perflat. native/probes/ holds its two pieces of C.
"""

import os

FOLDER = os.path.dirname(__file__)
NATIVE_LIBRARY = os.path.join(FOLDER, "perflat-probes.so")
