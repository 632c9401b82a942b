"""Recordings that point at real files, made without running them."""

import os
import re
import subprocess

import numpy as np

from perflat.analysis.spin.verdict import SpinningStacks
from perflat.recording import tables
from perflat.recording.file import Recording
from perflat.recording.tables import ModuleType, NodeType
from perflat.symbols.locations import location_rows
from perflat.symbols.naming import add_names


def output(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True, **options).stdout


def build(target, source, *flags, compiler="cc", language="c"):
    output(compiler, "-x", language, "-", "-o", target, *flags, input=source)
    return target


def functions_of(path):
    """name -> range of addresses, by readelf."""
    rows = re.findall(r"^ *\d+: (\w+) +(\w+) FUNC +\w+ +\w+ +\d+ ([^@\s]+)", output("readelf", "-sW", path), re.M)
    return {name: range(int(start, 16), int(start, 16) + int(size, 0)) for start, size, name in rows}


def to_offsets(path, addresses):
    loads = re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", output("readelf", "-lW", path))
    loads = [[int(field, 16) for field in load] for load in loads]
    return [next(a - start + offset for offset, start, size in loads if 0 <= a - start < size) for a in addresses]


def recording_of(path, offsets, node_type=NodeType.NATIVE, module_type=ModuleType.FILE, pid=0, sample_counts=3, **meta):
    """A few samples at each offset in the file, as it is now."""
    recording = Recording("test")
    recording.add_document(b"META", meta)
    raw_path = os.fsencode(path)
    module = np.zeros(1, tables.MODULES.dtype)
    module["path"], module["type"], module["pid"] = (0, len(raw_path)), module_type, pid
    if os.path.exists(path):
        status = os.stat(path)
        module["inode"], module["size_bytes"], module["mtime_ns"] = (
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
        )
    nodes = np.zeros(len(offsets), tables.NODES.dtype)
    nodes["address"], nodes["owner"], nodes["type"] = np.array(offsets, np.uint64), 1, node_type
    stacks = np.repeat(np.arange(len(offsets)) + 1, sample_counts)
    samples = np.zeros(len(stacks), tables.SAMPLES.dtype)
    samples["stack"] = stacks
    recording.add_records(tables.TEXT, np.frombuffer(raw_path, tables.TEXT.dtype))
    recording.add_records(tables.MODULES, module)
    recording.add_records(tables.NODES, nodes)
    recording.add_records(tables.SAMPLES, samples)
    return recording


def rows_of(recording):
    return location_rows(recording.table(tables.NODES), recording.table(tables.LOCATIONS))


def names_of(recording):
    """Each node's name."""
    add_names(recording)
    names = recording.documents(tables.NAMES_TAG)[-1]
    return [names[name] for name in recording.table(tables.LOCATIONS)["name"][rows_of(recording)]]


def names_at(path, addresses, **options):
    return names_of(recording_of(path, to_offsets(path, addresses), **options))


def spinning_samples(recording, rules=()):
    return SpinningStacks(recording, rules).of_samples(recording.table(tables.SAMPLES))
