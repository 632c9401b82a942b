"""The stream of regions' events. It is the hottest path, so C writes it where that can be loaded."""

from __future__ import annotations

import sys
from time import monotonic_ns

from .. import NATIVE_LIBRARY, transport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class EventStream(transport.Stream):
    """Call `emit(kind, subject, link, name_id)`. If that returns true, call `emit_in_next_segment` with the same."""

    def __init__(self) -> None:
        self._library: Any = None
        self.emit: Callable[[int, int, int, int], object] = self._emit_in_python
        super().__init__("EVNT", "<QQQQI3xB")

    def reset(self) -> None:
        super().reset()
        if self._library is not None:
            self._library.perflat_use_segment(None, None, 0)

    def load_native_writer(self) -> None:
        """native/probes/region_events.c counts on the GIL, so a free-threaded build goes without."""
        if self._library is not None or "t" in sys.abiflags:
            return
        try:
            import ctypes

            library = ctypes.PyDLL(NATIVE_LIBRARY)
        except (ImportError, OSError):
            return
        library.perflat_emit_function.restype = ctypes.py_object
        library.perflat_use_segment.argtypes = [ctypes.py_object, ctypes.c_void_p, ctypes.c_size_t]
        self._library, self.emit = library, library.perflat_emit_function()

    def emit_in_next_segment(self, kind: int, subject: int, link: int, name_id: int) -> None:
        while memory := self.next_segment():
            import ctypes

            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            self._library.perflat_use_segment(memory, address, memory.record_area_bytes)
            # Unmapping the old segment lets other threads run, and they may have filled this one.
            if not self.emit(kind, subject, link, name_id):
                return

    def _emit_in_python(self, kind: int, subject: int, link: int, name_id: int) -> None:
        self.write(monotonic_ns(), subject, link, name_id, transport.this_thread.tid, kind)
