"""Tells by their bytes the files that perflat wrote, which alone it replaces unasked."""

import os
import re
import zlib
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from perflat.recording.chunks import MAGIC

PLOT_CREATOR = "perflat bench"
_END_BYTES = 1 << 20
_SIGNATURE_BYTES = 1024
_PPROF_SAMPLE_TYPES = bytes.fromhex("0a0408011002 0a0408031002")
_TRACE_STARTS = (bytes.fromhex("0a0450016801"), b'{"displayTimeUnit":"ms","traceEvents":[\n')


class FileKind(NamedTuple):
    name: str
    matches: Callable[[bytes, bytes], bool]  # Given the file's first and last bytes.

    def describes(self, file: BinaryIO) -> bool:
        """An empty file, as mktemp makes, has nothing to lose and is of every kind."""
        size = os.fstat(file.fileno()).st_size
        head, tail = (os.pread(file.fileno(), _END_BYTES, start) for start in (0, max(size - _END_BYTES, 0)))
        return not size or self.matches(head, tail)


def _is_page(head: bytes, _tail: bytes) -> bool:
    return head.startswith(b"<!doctype html>") and b"<title>perflat</title>\n<style>" in head[:_SIGNATURE_BYTES]


def _is_plot(head: bytes, tail: bytes) -> bool:
    creator = PLOT_CREATOR.encode()
    return (
        (head.startswith(b"\x89PNG") and b"Software\0" + creator in head)
        or (head.startswith(b"<?xml") and b"<dc:title>%s</dc:title>" % creator in head)
        or (head.startswith(b"%PDF") and b"/Creator (%s)" % creator in tail)
    )


def _is_folded(head: bytes) -> bool:
    """The format has no signature. Lines such as `x = 1` fit it too, so one must look like a stack."""
    stacks = [line.rpartition(b" ") for line in head.split(b"\n")[:-1]]
    return all(stack and count.isdigit() for stack, _, count in stacks) and any(
        re.search(rb";\S|^(<module>|\[[a-zA-Z ]+\])$", stack) for stack, _, _ in stacks
    )


def _is_pprof(head: bytes) -> bool:
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, len(_PPROF_SAMPLE_TYPES)) == _PPROF_SAMPLE_TYPES
    except zlib.error:
        return False


def _is_export(head: bytes, tail: bytes) -> bool:
    is_speedscope = head.startswith(b'{"$schema":"https://www.speedscope.app/') and b'"exporter":"perflat@' in tail
    is_parquet = head.startswith(b"PAR1") and b"latency_seconds" in tail and b"parallelism" in tail
    return is_speedscope or is_parquet or head.startswith(_TRACE_STARTS) or _is_pprof(head) or _is_folded(head)


RECORDING = FileKind("a recording", lambda head, _: head.startswith(MAGIC))
PAGE = FileKind("a page", _is_page)
EXPORT = FileKind("an export", _is_export)
PLOT = FileKind("a plot", _is_plot)
