"""pprof's profile.proto, with a sample type for each measure. Field numbers are that schema's."""

import gzip
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from perflat.analysis.core.columns import group_rows, sum_by
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.query.keys import charge_labels
from perflat.export.job import Job
from perflat.export.stacks import frames_from_leaf, in_whole_units, measures_of
from perflat.export.wire import integer, integers, message, text, varint

KEYS = ("kind", "comm", "pid", "tid", "region", "op")


class _Tables:
    """What samples refer to by number."""

    def __init__(self) -> None:
        self._strings = {"": 0}
        self._locations: dict[Frame, int] = {}

    def string(self, value: str) -> int:
        return self._strings.setdefault(value, len(self._strings))

    def location(self, frame: Frame) -> int:
        return self._locations.setdefault(frame, len(self._locations) + 1)

    def fields(self) -> Iterator[bytes]:
        mappings: dict[str, int] = {}
        functions: dict[tuple[str, str, int], int] = {}
        for frame, number in self._locations.items():
            mapping = mappings.setdefault(frame.dso, len(mappings) + 1)
            function = (frame.symbol, frame.file or frame.dso, frame.first_line)
            line = message(4, integer(1, functions.setdefault(function, len(functions) + 1)), integer(2, frame.line))
            yield message(4, integer(1, number), integer(2, mapping), line)
        for dso, number in mappings.items():
            # has_functions, has_filenames and has_line_numbers keep pprof from looking for the binary.
            yield message(3, integer(1, number), integer(5, self.string(dso)), *(integer(has, 1) for has in (7, 8, 9)))
        for (name, file, first_line), number in functions.items():
            # With a system name, pprof would shorten the name again, and "<module>" would vanish.
            yield message(
                5,
                integer(1, number),
                integer(2, self.string(name)),
                integer(4, self.string(file)),
                integer(5, first_line),
            )
        for value in self._strings:
            yield text(6, value)


def _samples(profile: Profile, tag_names: Sequence[str], tables: _Tables) -> Iterator[bytes]:
    charges = profile.charges
    tags = {name: charge_labels(profile, name) for name in tag_names}
    groups, example = group_rows(charges.stack, *(labels.codes for labels in tags.values()))
    columns_ns = [in_whole_units(sum_by(groups, m.of(charges), len(example)), 1e9) for m in measures_of(profile)]
    tag_columns = []
    for name, labels in tags.items():
        key = integer(1, tables.string(name))
        encoded = [message(3, key, integer(2, tables.string(str(value)))) for value in labels.values]
        tag_columns.append([encoded[code] for code in labels.codes[example].tolist()])
    locations = [varint(tables.location(frame)) for frame in profile.frames]
    stacks = frames_from_leaf(profile.tree, charges.stack[example])
    for frames, values, *sample_tags in zip(stacks, zip(*columns_ns, strict=True), *tag_columns, strict=True):
        if any(values):
            stack = message(1, *map(locations.__getitem__, frames))
            yield message(2, stack, integers(2, values), *sample_tags)


def write(job: Job, file: BinaryIO) -> None:
    tables, tag_names, longest_ns = _Tables(), (*KEYS, "rank") if len(job) > 1 else KEYS, 0

    def value_type(field: int, name: str) -> bytes:
        return message(field, integer(1, tables.string(name)), integer(2, tables.string("nanoseconds")))

    with gzip.GzipFile("", "wb", compresslevel=5, fileobj=file, mtime=0) as packed:
        for open_rank in job:
            rank = open_rank()
            sums = rank.sums(KEYS)
            if open_rank is job[0]:
                packed.writelines(value_type(1, measure.name.lower()) for measure in measures_of(sums.profile()))
                packed.write(value_type(11, "cpu") + integer(12, sums.mean_period_ns))
                packed.write(integer(14, tables.string("latency")))
            packed.writelines(_samples(sums.profile(), tag_names, tables))
            longest_ns = max(longest_ns, rank.span.end_ns - rank.span.start_ns)
            del rank, sums
        packed.write(integer(10, longest_ns))
        packed.writelines(tables.fields())
