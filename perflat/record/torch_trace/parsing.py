"""Streams the events of a trace in Chrome's JSON format, gzipped or not, and says what is wrong with other files."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import ijson

from perflat.errors import PerflatError

READ_STEPS = 45  # Reading takes about nine times as long as the analysis' steps together.
MAX_DEPTH = 2_000
MAX_EVENT_BYTES = 64 << 20
HOW_TO_SAVE = 'Save one with torch.profiler\'s `prof.export_chrome_trace("trace.json")`.'
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_CHARACTERS = 1 << 16
_EVENTS_KEY = "traceEvents"


def looks_like_trace(file: io.BufferedReader) -> bool:
    head = file.peek(256)[:256]
    return head.startswith(_GZIP_MAGIC) or _starts_as_json(head.decode(json.detect_encoding(head), "replace"))


def _starts_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


class TraceFile:
    """`header` has the plain values that come before the events, by their paths, such as `distributedInfo.rank`."""

    def __init__(self, file: io.BufferedReader, name: str, step_done: Callable[[], None]) -> None:
        self.header: dict[str, Any] = {}
        self._file, self._name, self._step_done = file, name, step_done
        self._event_count = self._steps = 0
        self._size_bytes = os.fstat(file.fileno()).st_size if file.seekable() else 0

    def events(self) -> Iterator[Any]:
        is_at_end = False
        try:
            chunks, found = self._chunks(), ijson.sendable_list()
            prefix, read = self._read_header(chunks)
            parser = ijson.items_coro(found, prefix)
            for part in (read, chunks):
                for chunk in part:
                    parser.send(chunk)
                    self._event_count += len(found)
                    yield from found
                    found.clear()
            is_at_end = True
            parser.close()
        except EOFError:
            raise self._cut() from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise PerflatError(f"{self._name} is a damaged gzip file ({error}). Copy it again.") from None
        except (ijson.JSONError, UnicodeError, ValueError, ArithmeticError) as error:
            if is_at_end:
                raise self._cut() from None
            raise PerflatError(
                f"{self._name} is not valid JSON after about {self._event_count:,} events "
                f"({str(error).strip().splitlines()[0].rstrip('.')}). {HOW_TO_SAVE}"
            ) from None
        self._report_progress(READ_STEPS)

    def _read_header(self, chunks: Iterator[bytes]) -> tuple[str, list[bytes]]:
        """Returns the path of the events, and the chunks that it took to find them."""
        found, read = ijson.sendable_list(), list[bytes]()
        parser = ijson.parse_coro(found)
        for chunk in chunks:
            if not read and not _starts_as_json(chunk.decode()):
                raise PerflatError(f"{self._name} is gzipped, and holds no trace. If it is a recording, gunzip it.")
            read.append(chunk)
            parser.send(chunk)
            for path, event, value in found:
                if event == "start_array" and path in ("", _EVENTS_KEY):
                    return f"{path}.item".lstrip("."), read
                if event == "end_map" and not path:
                    raise PerflatError(f"{self._name} is JSON, but no trace: it has no {_EVENTS_KEY}. {HOW_TO_SAVE}")
                if event in ("number", "string"):
                    self.header.setdefault(path, value)
            found.clear()
        raise self._cut()

    def _chunks(self) -> Iterator[bytes]:
        is_gzipped = self._file.peek(2).startswith(_GZIP_MAGIC)
        source: Any = gzip.GzipFile(fileobj=self._file) if is_gzipped else self._file
        text = io.TextIOWrapper(source, json.detect_encoding(source.peek(4)[:4]), "replace", newline="")
        depth = size_bytes = event_count = 0
        while chunk := text.read(_CHUNK_CHARACTERS).encode():
            if event_count != self._event_count:
                depth, size_bytes, event_count = 0, 0, self._event_count
            # The parser's memory grows with the square of the depth.
            depth += chunk.count(b"[") + chunk.count(b"{") - chunk.count(b"]") - chunk.count(b"}")
            size_bytes += len(chunk)
            if depth > MAX_DEPTH or size_bytes > MAX_EVENT_BYTES:
                raise PerflatError(
                    f"{self._name} is no trace of torch.profiler: it nests over {MAX_DEPTH:,} deep, or has over "
                    f"{MAX_EVENT_BYTES >> 20} MiB without an event. {HOW_TO_SAVE}"
                )
            if self._size_bytes:
                self._report_progress(min(READ_STEPS * self._file.tell() // self._size_bytes, READ_STEPS))
            yield chunk

    def _report_progress(self, steps: int) -> None:
        for _ in range(self._steps, steps):
            self._step_done()
        self._steps = steps

    def _cut(self) -> PerflatError:
        return PerflatError(
            f"{self._name} is cut off after {self._event_count:,} events. A trace is not in order of time, so a part "
            "of one would mislead. Copy it again, or let the program finish writing it."
        )
