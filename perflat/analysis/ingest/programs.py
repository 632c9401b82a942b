"""The files that the recorded programs mapped, and their interpreters."""

from perflat.analysis.core.profile import Interpreter, MappedFile
from perflat.recording.file import Recording
from perflat.recording.tables import INTERPRETERS, MODULES, InterpreterStatus


def read_mapped_files(recording: Recording) -> list[MappedFile]:
    return [
        MappedFile(recording.text(module["path"]), int(module["size_bytes"]), int(module["mtime_ns"]))
        for module in recording.table(MODULES)
    ]


def read_interpreters(recording: Recording) -> list[Interpreter]:
    """The last word on each: a child that has not yet consented to being read is denied at first."""
    found: dict[tuple[int, int], Interpreter] = {}
    for pid, version, status in recording.table(INTERPRETERS)[["pid", "version", "status"]].tolist():
        if status != InterpreterStatus.REPLACED:
            found[pid, version] = Interpreter(pid, version, status)
        elif (pid, version) in found:
            found[pid, version] = found[pid, version]._replace(is_replaced=True)
    return list(found.values())
