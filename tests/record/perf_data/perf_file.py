"""Writes perf.data files by hand, for the hardware and the accidents that a test machine lacks.

Times are in milliseconds.
"""

import os
import platform
import struct

import zstandard

IP, TID, TIME, READ, CALLCHAIN, ID, CPU, PERIOD = (1 << bit for bit in (0, 1, 2, 4, 5, 6, 7, 8))
BRANCH_STACK, REGS_USER, STACK_USER, IDENTIFIER = 1 << 11, 1 << 12, 1 << 13, 1 << 16
REGISTER_COUNT = 33
USUAL_FIELDS = IP | TID | TIME | PERIOD
FREQUENCY, SAMPLE_ID_ALL, CONTEXT_SWITCH = 1 << 10, 1 << 18, 1 << 26
USUAL_FLAGS = FREQUENCY | SAMPLE_ID_ALL | CONTEXT_SWITCH
MAIN = 100
_ATTRIBUTE_BYTES = 128
_EPOCH_NS = 10**9


def _padded(text):
    return os.fsencode(text).ljust((len(os.fsencode(text)) + 8) // 8 * 8, b"\0")


def _string(text):
    return struct.pack("<I", len(_padded(text))) + _padded(text)


def _record(type, body, misc=0):
    return struct.pack("<IHH", type, misc, 8 + len(body)) + body


def words(*numbers):
    return b"".join(struct.pack("<Q", number % 2**64) for number in numbers)


class Event:
    def __init__(
        self,
        name="cpu-clock",
        type=1,
        config=0,
        rate=1000,
        fields=USUAL_FIELDS,
        flags=USUAL_FLAGS,
        branches=0,
    ):
        self.name, self.fields = name, fields
        head = struct.pack("<IIQQQQQ24xQ", type, _ATTRIBUTE_BYTES, config, rate, fields, 0, flags, branches)
        head += struct.pack("<Q", (1 << REGISTER_COUNT) - 1)
        self.attributes = head.ljust(_ATTRIBUTE_BYTES, b"\0")


class PerfFile:
    def __init__(self, *events, cpus=4, machine=None, host=None):
        self.events = events or [Event()]
        self.records = []
        self.pid = MAIN  # Of the records added from now on.
        names = [event.attributes + struct.pack("<I", 0) + _string(event.name) for event in self.events]
        self.features = {
            2: b"",
            3: _string(host or platform.node()),
            4: _string(platform.release()),
            6: _string(machine or platform.machine()),
            7: struct.pack("<II", cpus, cpus),
            12: struct.pack("<II", len(names), _ATTRIBUTE_BYTES) + b"".join(names),
        }

    def add(self, type, body, misc=0):
        self.records.append(_record(type, body, misc))

    def _identity(self, event, time, tid, cpu):
        values = {
            TID: self.pid % 2**32 | tid % 2**32 << 32,
            TIME: _EPOCH_NS + round(time * 1e6),
            ID: event + 1,
            CPU: cpu,
        }
        return b"".join(struct.pack("<Q", value) for bit, value in values.items() if self.events[event].fields & bit)

    def _identifier(self, event):
        return struct.pack("<Q", event + 1) if self.events[event].fields & IDENTIFIER else b""

    def _sideband(self, type, body, time, tid=MAIN, misc=0, cpu=0):
        """These come from the last event, as they do from perf's dummy event."""
        event = len(self.events) - 1
        self.add(type, body + self._identity(event, time, tid, cpu) + self._identifier(event), misc)

    def sample(self, time, tid=MAIN, ip=0x1000, period=10**6, event=0, cpu=0, in_kernel=False, stacks=b""):
        body = self._identifier(event) + struct.pack("<Q", ip) + self._identity(event, time, tid, cpu)
        body += struct.pack("<Q", period) * bool(self.events[event].fields & PERIOD)
        self.add(9, body + stacks, 1 if in_kernel else 2)

    def name(self, time, name, tid=MAIN, is_exec=False):
        self._sideband(3, struct.pack("<II", self.pid, tid) + _padded(name), time, tid, is_exec << 13)

    def _task(self, type, time, tid):
        self._sideband(type, struct.pack("<4IQ", self.pid, MAIN, tid, MAIN, _EPOCH_NS + round(time * 1e6)), time)

    def fork(self, time, tid):
        self._task(7, time, tid)

    def exit(self, time, tid=MAIN):
        self._task(4, time, tid)

    def switch(self, time, tid=MAIN, out=False, cpu=0):
        self._sideband(14, b"", time, tid, out << 13, cpu)

    def switch_cpu(self, time, old, new, cpu=0):
        """As a system-wide recording has it, between two processes. 0 is the idle task."""
        for self.pid, other in ((old, new), (new, old)):
            self._sideband(15, struct.pack("<ii", other, other), time, self.pid, (self.pid == old) << 13, cpu)

    def lose(self, time, count):
        self._sideband(2, struct.pack("<QQ", 1, count), time)

    def map(self, time, path, start, size, build_id=b"", inode=0):
        identity = struct.pack("<B3x20s", len(build_id), build_id) if build_id else struct.pack("<8xQ8x", inode)
        body = struct.pack("<IIQQQ", MAIN, MAIN, start, size, 0) + identity + struct.pack("<II", 5, 2)
        self._sideband(10, body + _padded(path), time, misc=2 | bool(build_id) << 14)

    def map_kernel(self, start):
        self._sideband(1, struct.pack("<iIQQQ", -1, 0, start, 1 << 24, start) + _padded("[kernel.kallsyms]_text"), 0)

    def list_build_id(self, path, build_id):
        entry = struct.pack("<i20sB3x", -1, build_id, len(build_id)) + _padded(path)
        self.features[2] += struct.pack("<IHH", 0, 2 | 1 << 15, 8 + len(entry)) + entry

    def run(self, start, end, tid=MAIN, **fields):
        """A sample in the middle of each millisecond."""
        for time in range(start, end):
            self.sample(time + 0.5, tid, **fields)

    def compress(self, type, slice_bytes=50):
        """One zstd stream, cut anywhere. As in perf's files, its frame is never ended."""
        compressor = zstandard.ZstdCompressor().compressobj()
        data = b"".join(self.records)
        packed = b"".join(
            compressor.compress(data[start : start + 1001]) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
            for start in range(0, len(data), 1001)
        )
        self.records, self.features[27] = [], bytes(20)
        for start in range(0, len(packed), slice_bytes):
            piece = packed[start : start + slice_bytes]
            self.add(type, piece if type == 81 else words(len(piece)) + piece + bytes(-len(piece) % 8))
            self.add(68, b"")  # The end of a round.
        return self

    def to_piped_bytes(self):
        events = [_record(64, event.attributes + words(number + 1)) for number, event in enumerate(self.events)]
        features = [_record(80, words(bit) + section) for bit, section in self.features.items() if bit != 2]
        tracing_data = _record(66, struct.pack("<I4x", 24)) + bytes(24)
        build_ids = self.features[2] and struct.pack("<I", 67) + self.features[2][4:]
        return b"".join([b"PERFILE2", words(16), *events, *features, tracing_data, build_ids, *self.records])

    def to_bytes(self):
        count, header_bytes = len(self.events), 104
        ids = b"".join(struct.pack("<Q", number + 1) for number in range(count))
        events = b"".join(
            event.attributes + struct.pack("<QQ", header_bytes + 8 * number, 8)
            for number, event in enumerate(self.events)
        )
        data, data_offset = b"".join(self.records), header_bytes + len(ids) + len(events)
        offset, places = data_offset + len(data) + 16 * len(self.features), b""
        features = dict(sorted(self.features.items()))
        for section in features.values():
            places += struct.pack("<QQ", offset, len(section))
            offset += len(section)
        sizes = (
            header_bytes,
            _ATTRIBUTE_BYTES + 16,
            header_bytes + len(ids),
            len(events),
            data_offset,
            len(data),
        )
        header = struct.pack("<8s6Q16xQ24x", b"PERFILE2", *sizes, sum(1 << bit for bit in features))
        return b"".join([header, ids, events, data, places, *features.values()])

    def write(self, folder):
        (folder / "perf.data").write_bytes(self.to_bytes())
        return folder / "perf.data"


def serial_then_parallel(*events, **options):
    """`serial` runs for 90 ms. Then it sleeps for 10 ms, while three threads named `parallel` run."""
    file = PerfFile(*events, **options)
    file.name(0, "serial", is_exec=True)
    file.run(0, 90)
    file.switch(90, out=True)
    # Each thread's records follow the last one's, as each CPU's do in a real file.
    for cpu, tid in enumerate((101, 102, 103), 1):
        file.fork(90, tid)
        file.name(90, "parallel", tid)
        file.switch(90, tid, cpu=cpu)
        file.run(90, 100, tid, cpu=cpu)
        file.exit(100, tid)
    file.exit(100)
    return file
