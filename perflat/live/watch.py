"""Records a process or a command without end, and analyses the last few seconds again and again."""

import contextlib
import fcntl
import os
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from perflat.record.command import ONEDNN_VARIABLE, command_environment
from perflat.record.helper import STOP_RECORDING
from perflat.record.hosts.attaching import check_attachable, command_line
from perflat.record.recorder import Recorder, RecordOptions
from perflat.recording import chunks

if TYPE_CHECKING:  # The command starts before numpy and pandas are imported.
    from perflat.analysis.core.profile import Profile

_PIPE_BYTES = 1 << 20
_LEAST_WINDOW_SECONDS = 0.2
_REST_PER_ANALYSIS = 3  # So that analysing takes at most a quarter of a CPU.


class Watch:
    """A context manager. Leaving it ends the recording, and lets the target run on.

    A launched command has a session of its own, so that it outlives the terminal. Its output goes to the file
    `log_path`.
    """

    def __init__(self, pids: Sequence[int], command: Sequence[str], options: RecordOptions, window_seconds: float):
        self.log_path: str | None = None
        self._window_seconds = window_seconds
        self._stream_ended, self._is_closing = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self.failure: BaseException | None = None  # Of one of those threads.
        warnings = [warning for pid in pids for warning in check_attachable(pid, "top")]
        self._read_fd, write_fd = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(write_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        options = replace(options, pipe_fd=write_fd, detached=True)
        try:
            if pids:
                self._recorder = Recorder(options, list(map(str, pids)), None, None)
            else:
                with self._streams_for_command():
                    self._recorder = Recorder(options, command, None, command_environment())
            self._recorder.begin(command_line(pids[0]) if pids else command, pids[0] if pids else os.getpid())
        except BaseException:
            if self.log_path is not None:
                os.unlink(self.log_path)
            raise
        for warning in dict.fromkeys(warnings):
            self._recorder.warn(warning)
        self._recorder.let_go_of_output()
        self.pid, self.group = self._recorder.root_pid, self._recorder.helper.process.pid
        self.was_cut_short = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing.set()
        helper, had_ended = self._recorder.helper, self._stream_ended.is_set()
        helper.send(STOP_RECORDING)
        if not self._threads:
            os.close(self._read_fd)
        helper.wait_for("finished")
        if self._recorder.target_ended:
            helper.wait_for("exited")
        helper.close()
        self.was_cut_short = had_ended and not self.target_ended
        if self.log_path and self.target_ended and ONEDNN_VARIABLE not in os.environ:
            self._recorder.remove_onednn_maps()

    @property
    def has_ended(self) -> bool:
        """The recording is over, and its last window has been shown."""
        return self.failure is not None or not self._threads[-1].is_alive()

    @property
    def target_ended(self) -> bool:
        return self._recorder.target_ended

    @property
    def exit_code(self) -> int:
        return int(self._recorder.helper.messages.get("exited", ["0"])[0])

    def start(self, show: Callable[["Profile"], None], interval_seconds: float) -> None:
        """Call `show` with each window's profile, on another thread."""
        from perflat.live.recent import RecentRows

        self._recent, self._lock = RecentRows(self._window_seconds), threading.Lock()
        for work in (self._receive, lambda: self._analyse(show, interval_seconds)):
            self._threads.append(threading.Thread(target=self._keeping_failure, args=[work], daemon=True))
            self._threads[-1].start()

    def _keeping_failure(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self.failure = error

    def _receive(self) -> None:
        """The old rows go here, so memory stays flat even while nobody takes a window."""
        try:
            with open(self._read_fd, "rb") as stream:
                chunks.check_header(stream, "The helper's output")
                for chunk in chunks.read_chunks(stream):
                    with self._lock:
                        self._recent.add(chunk)
        finally:
            self._stream_ended.set()

    def _analyse(self, show: Callable[["Profile"], None], interval_seconds: float) -> None:
        from perflat.analysis.build import build_profile
        from perflat.symbols.naming import KeptBinaries, add_names

        binaries = KeptBinaries()
        rest_seconds, is_last = 0.0, False
        while not is_last:
            is_last = self._stream_ended.wait(rest_seconds)
            if self._is_closing.is_set():
                return
            began, began_cpu = time.monotonic(), time.thread_time()
            with self._lock:
                has_enough = self._recent.seconds > (0 if is_last else _LEAST_WINDOW_SECONDS)
                recording = self._recent.recording() if has_enough else None
            if recording is None:
                rest_seconds = _LEAST_WINDOW_SECONDS
                continue
            add_names(recording, kept=binaries)
            show(build_profile(recording))
            rest_seconds = interval_seconds - (time.monotonic() - began)
            rest_seconds = max(rest_seconds, _REST_PER_ANALYSIS * (time.thread_time() - began_cpu))

    @contextlib.contextmanager
    def _streams_for_command(self) -> Iterator[None]:
        """Our own, for as long as it takes to start it. It keeps a file or pipe for input, and a file for errors."""
        with contextlib.ExitStack() as cleanup:
            log = cleanup.enter_context(
                tempfile.NamedTemporaryFile("ab", prefix="perflat-top-", suffix=".log", delete=False)
            )
            self.log_path, replacements = log.name, {1: log.fileno()}
            if os.isatty(0):
                replacements[0] = cleanup.enter_context(open(os.devnull, "rb")).fileno()
            if not stat.S_ISREG(os.fstat(2).st_mode) or os.path.sameopenfile(1, 2):
                replacements[2] = log.fileno()
            for fd, replacement in replacements.items():
                original = os.dup(fd)
                cleanup.callback(os.close, original)
                cleanup.callback(os.dup2, original, fd)
                os.dup2(replacement, fd)
            yield
