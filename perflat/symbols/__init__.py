"""Names for native code, and what its instructions say about spinning."""

from perflat.symbols.naming import add_names
from perflat.symbols.source_lines import source_lines

__all__ = ["add_names", "source_lines"]
