"""One recording from start to finish: the file, the helper that fills it, and what is added at the end."""

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from perflat.errors import PerflatError
from perflat.record import leftovers
from perflat.record.command import exec_refusal
from perflat.record.helper import BEGIN, STOP_RECORDING, HeldDescriptor, Helper
from perflat.record.hosts.host import CpuQuota, busy_seconds, check_own_proc, host_facts
from perflat.record.hosts.locked_memory import rank_share_bytes
from perflat.record.hosts.permissions import perf_obstacle
from perflat.record.output import Output, expand_output_name, job_rank
from perflat.record.preload import timer_obstacle
from perflat.record.spool import Spool
from perflat.recording import chunks
from perflat.recording.masking import masked_command
from perflat.text import decode_argument

if TYPE_CHECKING:  # numpy is imported only once the recording is over: its threads would spin meanwhile.
    from perflat.recording.skim import SkimmedRecording

DEFAULT_PERIOD_NS = 1_618_034  # The golden ratio in milliseconds, which locks on to no round-numbered loop.
_FULL_RATE_SECONDS = 15
_DRAIN_INTERVAL_SECONDS = 0.5

# The helper's totals that call for a warning when they are not zero.
_TOTALS_WARNINGS = {
    "lost_task_records": "{:,} records of new threads and libraries were lost, so some stacks may be cut short. "
    "Give the rings more locked memory: ulimit -l 65536",
    "throttles": "The kernel paused sampling {:,} times to keep to kernel.perf_event_max_sample_rate. "
    "Record at a lower rate (-F).",
    "unvaried_samples": "The sampling period could not vary for {:,} samples, so they may have locked on to a steady "
    "loop of a few milliseconds. It takes a descriptor for each thread and CPU (ulimit -Hn), and the right to read "
    "each process. Check the result at a second rate (-F).",
    "awaits_over_limit": "{:,} waits stay with the event loop, which had too many tasks to find the one awaiting.",
    "escaped_processes": "Processes that gained privileges, as under sudo, are not in the profile ({:,} of them). "
    "Run perflat as root, and the command without sudo.",
}


@dataclass(frozen=True)
class RecordOptions:
    output: str = "perflat.data"  # May hold {rank}, {host} and {pid}.
    period_ns: int | None = None  # Pins the rate. Without it, the rate falls as the recording grows.
    backend: str = "auto"
    delay_seconds: float = 0.0
    duration_seconds: float | None = None
    ops: bool = False
    gpu: bool = False
    force: bool = False  # Replace a file that is no recording.
    pipe_fd: int | None = None  # Takes the place of `output`. The recorder closes it.
    detached: bool = False  # The helper, and so a command, get a session of their own.
    temporary_folders: tuple[str, ...] = ()  # When attached, the helper removes them if we are killed.


@dataclass
class RecordResult:
    path: str
    backend: str = ""
    exit_code: int = 0  # A launched command's status, or minus the signal that ended it.
    is_readable: bool = False  # False if it went to a device, or the command removed it.
    sample_count: int = 0
    wall_seconds: float = 0.0
    size_bytes: int = 0
    warnings: list[str] = field(default_factory=list)  # They are in the recording too, if it had room.


def _rate_arguments(options: RecordOptions) -> tuple[int, float]:
    """The first period, and for how long it holds, in nanoseconds. 0 means for ever."""
    if options.period_ns:
        return options.period_ns, 0
    # Tests and benchmarks set this, so that they need not wait for minutes.
    return DEFAULT_PERIOD_NS, 1e9 * float(os.environ.get("PERFLAT_FULL_RATE_SECONDS", _FULL_RATE_SECONDS))


class Recorder:
    """Call `begin`, `follow`, `finish` and `close`, in that order."""

    def __init__(
        self,
        options: RecordOptions,
        target: Sequence[str],
        spool: Spool | None,
        environment: Mapping[str, str] | None,
        memory_files: Mapping[int, int] | None = None,
    ) -> None:
        """`target` is a command, given its `environment`, or else process ids.

        `memory_files` has descriptors of /proc/PID/mem, by process id, for the helper to read through.
        """
        memory_files = memory_files or {}
        check_own_proc()
        self.result = RecordResult(expand_output_name(options.output))
        self._options, self._target, self._spool = options, target, spool
        self._write_error = 0  # The errno that ended our own appending.
        self._was_cut_short = False
        self._has_names = True
        self._recorded_pids: set[int] = set()
        self._started_at = time.time()
        self._is_attached = environment is None
        self._output = Output(self.result.path, options.force, options.pipe_fd)
        self._output_descriptor = HeldDescriptor(self._output.fd)
        self._why_helper_left = "the helper was killed"
        times_ns = [*_rate_arguments(options), options.delay_seconds * 1e9, (options.duration_seconds or 0) * 1e9]
        arguments = [options.backend, *(str(round(time_ns)) for time_ns in times_ns)]
        arguments += [str(0 if job_rank() is None else rank_share_bytes())]
        arguments += [",".join(f"{pid}:{fd}" for pid, fd in memory_files.items())]
        arguments += ["attach" if environment is None else "launch", *target]
        if environment is None:
            arguments += ["--", *options.temporary_folders]
        try:
            self.helper = Helper(self._output.fd, arguments, environment, options.detached, list(memory_files.values()))
        except PerflatError:
            self._output.withdraw()
            raise

    @property
    def root_pid(self) -> int:
        return int(self.helper.messages["root"][0])

    def begin(self, command: Sequence[str], facts_pid: int) -> None:
        """Returns once recording is under way. The limits of `facts_pid` are those that the target has."""
        self._quota = CpuQuota.of(facts_pid)
        self._throttled_seconds, self._busy_seconds = self._quota.throttled_seconds(), busy_seconds()
        facts = {
            "command": masked_command(list(map(decode_argument, command))),
            "rank": job_rank(),
            "cpu_quota": self._quota.cores,
        }
        self.add_meta(host_facts(facts_pid) | facts)
        self.helper.send(BEGIN)
        self.helper.wait_for("started")
        messages = self.helper.messages
        if "root" not in messages or "no-exec" in messages:
            self.helper.close()
            self._output.withdraw()
            raise self._refusal()
        self._output.keep()
        self.result.backend = messages.get("started", [""])[0]
        if "no-perf" in messages:
            self._explain_backend()

    def follow(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Wait for the recording to end. Meanwhile, collect the probes' events."""
        while not self.helper.wait_for("finished", _DRAIN_INTERVAL_SECONDS):
            meanwhile()
            with self._appending():
                if self._spool and not self._write_error:
                    self._spool.drain(self._output.fd)

    def finish(self) -> None:
        """Add what the probes have left, and the names. A full disk only cuts this short."""
        self._mend_interruption()
        self.add_meta({"throttled_seconds": max(self._quota.throttled_seconds() - self._throttled_seconds, 0)})
        if not self._options.delay_seconds:
            self.add_meta({"host_busy_seconds": max(busy_seconds() - self._busy_seconds, 0)})
        if self._spool:
            with self._appending():
                self._spool.finish(self._output.fd)
            self.result.warnings += self._spool.warnings
        if self._output.is_file:
            try:
                self._add_names()
            except (MemoryError, PerflatError) as error:  # The recording stands, and so does the command's status.
                self._warn_of_no_names(str(error).rstrip(".") if isinstance(error, PerflatError) else "out of memory")
        self.helper.close_files()

    def close(self) -> RecordResult:
        self.helper.close()
        if self._output.is_file:
            status = os.fstat(self._output.fd)
            self.result.size_bytes, self.result.is_readable = status.st_size, status.st_nlink > 0
            if not self.result.is_readable:
                self.result.warnings.append("The recording was removed while it was made. Name a safer place with -o.")
        self._output.close()
        return self.result

    @property
    def target_ended(self) -> bool:
        """Whether that is what ended the recording."""
        return self.helper.messages.get("finished", [])[1:] == ["1"]

    def warn_of_survivors(self, list_pids: Callable[[], set[int]]) -> None:
        if sentence := leftovers.survivors_warning(list_pids):
            self.warn(sentence)

    def remove_onednn_maps(self) -> None:
        """Unless the recording had no room for their names."""
        if self._has_names and not self._write_error:
            leftovers.remove_onednn_maps({self.root_pid, *self._recorded_pids}, int(self._started_at))

    def disown_closed_descriptors(self) -> None:
        """The helper stops when its socket is closed, so the recording ends there."""
        if not self._output_descriptor.is_ours():
            self._output.fd = os.open(self.result.path, os.O_RDWR | os.O_APPEND)
            self._output_descriptor = HeldDescriptor(self._output.fd)
        if not self.helper.socket_descriptor.is_ours():
            self.helper.release_socket()
            self.helper.process.wait()
            self._why_helper_left = "the program closed perflat's descriptors. Begin to profile after it does that"

    def let_go_of_output(self) -> None:
        """Add nothing more, so that a pipe ends when the helper is done with it."""
        self._output.close()

    def abandon(self) -> None:
        self.helper.release_socket()
        if self._output_descriptor.is_ours():
            os.close(self._output.fd)

    def add_meta(self, document: Mapping[str, object]) -> None:
        with self._appending():
            chunks.append_document(self._output.fd, chunks.META_TAG, document)

    def warn(self, sentence: str) -> None:
        self.result.warnings.append(sentence)
        self.add_meta({"warnings": [sentence]})

    @contextlib.contextmanager
    def _appending(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._write_error = error.errno or errno.EIO
            self.helper.send(STOP_RECORDING)

    def _explain_backend(self) -> None:
        """The timer backend lacks little, so it needs no warning."""
        if self.result.backend == "poll":
            self.warn(f"Recorded with the poll backend, because {self._why_no_perf('For the full backend')}")
            if self.helper.messages.get("no-timer", ["attach"])[0] != "attach":
                self.warn(f"The timer backend could not stand in: {self._why_no_timer()}.")

    def _why_no_timer(self) -> str:
        step, error = self.helper.messages["no-timer"]
        return timer_obstacle(step, int(error))

    def _why_no_perf(self, purpose: str) -> str:
        step, error = self.helper.messages["no-perf"]
        return perf_obstacle(step, int(error)).sentence(purpose)

    def _refusal(self) -> PerflatError:
        messages = self.helper.messages
        if "no-exec" in messages:
            return exec_refusal(self._target[0], int(messages["no-exec"][0]))
        if "no-perf" in messages:
            why = self._why_no_perf("To mend that")
            return PerflatError(f"Cannot use the perf backend: {why}\nOr leave out --backend.")
        if "no-timer" in messages:
            return PerflatError(f"Cannot use the timer backend: {self._why_no_timer()}. Leave out --backend.")
        return PerflatError("The helper ended before it began to record. Check this host with `perflat doctor`.")

    def _read_back(self) -> "SkimmedRecording":
        from perflat.recording.skim import SkimmedRecording

        with open(self._output.fd, "rb", closefd=False) as file:
            file.seek(0)
            return SkimmedRecording(file, decode_argument(self.result.path))

    def _cut_torn_tail(self) -> None:
        """Whatever came after half a chunk could never be read."""
        if self._output.is_file:
            with open(self._output.fd, "rb", closefd=False) as file:
                os.ftruncate(self._output.fd, chunks.intact_bytes(file))

    def _mend_interruption(self) -> None:
        finished = self.helper.messages.get("finished")
        error = (int(finished[0]) if finished else 0) or self._write_error
        if finished and not error:
            return
        self._cut_torn_tail()
        self._was_cut_short, self._write_error = True, 0
        if error:
            cause = "the disk did not keep up" if error == errno.ENOBUFS else os.strerror(error)
            self.warn(f"Recording stopped early: {cause}. What came before is kept. Make room, or use -o.")
        else:
            self.warn(f"Recording stopped early, because {self._why_helper_left}. What came before is kept.")

    def _add_names(self) -> None:
        from perflat.recording.tables import TASKS, TaskEvent
        from perflat.symbols.naming import add_names

        recording = self._read_back()
        tasks = recording.table(TASKS)
        self._recorded_pids = set(tasks["pid"].tolist())
        if self._is_attached and self.target_ended:
            ended = set(tasks["tid"][tasks["event"] == TaskEvent.EXIT].tolist())
            self.warn_of_survivors(lambda: self._recorded_pids - ended)
        meta, self.result.sample_count = recording.meta, recording.sample_count
        self.result.wall_seconds = (meta.get("end_ns", 0) - meta.get("start_ns", 0)) / 1e9
        if self._options.delay_seconds and not self.result.wall_seconds:
            self.warn("The target ended before --delay was over, so nothing was recorded. Give a shorter delay.")
        for total, sentence in _TOTALS_WARNINGS.items():
            if meta.get(total):
                self.warn(sentence.format(meta[total]))
        with self._appending():
            add_names(recording, self._output.fd, held_files=self.helper.files)
        if self._write_error:
            self._cut_torn_tail()
            if not self._was_cut_short:
                self._warn_of_no_names(os.strerror(self._write_error))

    def _warn_of_no_names(self, cause: str) -> None:
        self._has_names = False
        self.result.warnings.append(
            f"The names could not be added: {cause}. Reports will look them up on this machine."
        )
