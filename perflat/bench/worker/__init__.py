"""Times one target in that target's interpreter: Python 3.9 or later, where perflat may not be installed.

So these modules import only each other (relatively), the standard library and the target's framework.
"""


class TargetError(Exception):
    """A failure whose message is complete, and needs no traceback."""
