"""The two ways to make a recording: launch a command, or attach to running processes."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from perflat.record import command as commands
from perflat.record import leftovers
from perflat.record.helper import STOP_RECORDING
from perflat.record.preload import OwnTimers
from perflat.record.recorder import Recorder, RecordOptions, RecordResult
from perflat.record.spool import Spool

__all__ = ["Attachment", "RecordOptions", "RecordResult", "record_command", "record_processes"]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Launch:
    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self.pid: int | None = None  # Set while the command can be signalled.
        self.early_signals: list[int] = []

    def forward(self, number: int) -> None:
        if self.recorder is None or self.pid is None:
            self.early_signals.append(number)
        elif not self.recorder.helper.send(number) and not commands.came_from_terminal(number):
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def follow(self, recorder: Recorder) -> None:
        self.recorder, self.pid = recorder, recorder.root_pid
        for number in self.early_signals:
            self.forward(number)
        recorder.follow()

    def reap(self, recorder: Recorder, covers_whole_run: bool) -> None:
        """The helper leaves the command to us, so that its status survives the helper's death."""
        recorder.helper.wait_for("exited")
        recorder.helper.process.wait()
        meta: dict[str, object] = {}
        try:
            _, status, usage = os.wait4(recorder.root_pid, 0)
            recorder.result.exit_code = os.waitstatus_to_exitcode(status)
            if covers_whole_run:
                meta["rusage_cpu_seconds"] = usage.ru_utime + usage.ru_stime
        except ChildProcessError:  # SIGCHLD is ignored, or this kernel has no subreapers.
            recorder.result.exit_code = int(recorder.helper.messages.get("exited", ["1"])[0])
        self.pid = None
        recorder.add_meta(meta | {"exit_status": recorder.result.exit_code})


def record_command(
    command: Sequence[str],
    options: RecordOptions,
    extra_environment: Mapping[str, str] | None = None,
    on_early_end: Callable[[RecordResult], None] | None = None,
) -> RecordResult:
    """Run the command to its end, with this process's streams, and pass on the signals that we get.

    If the recording ends first, the file is finished at once, and `on_early_end` is told.
    """
    launch = _Launch()
    with Spool(options.ops, gpu=options.gpu) as spool, contextlib.ExitStack() as cleanup:
        cleanup.enter_context(leftovers.swept_if_killed(spool.folder and os.path.dirname(spool.folder)))
        unrelated_pids = leftovers.own_children()  # The jobs of a shell that ran `exec perflat`.
        with (
            commands.catching_signals(commands.FORWARDED_SIGNALS, launch.forward),
            commands.adopting_orphans(),
        ):
            environment = commands.command_environment() | spool.environment() | dict(extra_environment or {})
            recorder = Recorder(options, command, spool, environment)
            recorder.begin(command, os.getpid())
            cleanup.callback(recorder.close)
            launch.follow(recorder)
            ended_early = not recorder.target_ended
            try:
                if ended_early:
                    recorder.finish()
                    if on_early_end:
                        on_early_end(recorder.result)
            finally:
                launch.reap(recorder, covers_whole_run=not ended_early and not options.delay_seconds)
            if not ended_early:
                recorder.warn_of_survivors(lambda: leftovers.own_children() - unrelated_pids)
        if not ended_early:
            recorder.finish()
        if commands.ONEDNN_VARIABLE not in os.environ:
            recorder.remove_onednn_maps()
    return recorder.result


class Attachment:
    """Records running processes and their descendants from now until `stop`. It may be this process itself.

    It starts no thread. Only the timer backend sets a signal handler. `spool` is drained during `wait`, and by `stop`.
    """

    def __init__(self, pids: Sequence[int], options: RecordOptions, spool: Spool | None = None) -> None:
        from perflat.record import consent
        from perflat.record.hosts.attaching import check_attachable, command_line  # A launch need not wait for psutil.

        warnings = [warning for pid in pids for warning in check_attachable(pid)]
        needs_consent = os.getpid() in pids and consent.needs_consent()
        with contextlib.ExitStack() as opened:
            memory_files = opened.enter_context(consent.memory_of_descendants()) if needs_consent else {}
            self._recorder = Recorder(options, list(map(str, pids)), spool, None, memory_files)
        with contextlib.ExitStack() as cleanup:
            if needs_consent:
                cleanup.enter_context(consent.consenting_to(self._recorder.helper.process.pid))
            self._recorder.begin(command_line(pids[0]), pids[0])
            self._consent = cleanup.pop_all()
        preload = self._recorder.helper.messages.get("preload")
        self._timers = OwnTimers(*preload) if preload else None
        for warning in dict.fromkeys(warnings):
            self._recorder.warn(warning)

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Until the processes or the duration end, or `request_stop` is called."""
        self._recorder.follow(meanwhile)

    def warn(self, sentence: str) -> None:
        self._recorder.warn(sentence)

    def request_stop(self) -> None:
        """Returns at once. A signal handler or another thread may call it."""
        self._recorder.helper.send(STOP_RECORDING)

    def abandon(self) -> None:
        """For a forked child, which must leave the recording to its parent."""
        self._recorder.abandon()

    def stop(self) -> RecordResult:
        """Finish the file."""
        self._consent.close()
        if self._timers:
            self._timers.stop()
        self._recorder.disown_closed_descriptors()
        try:
            self.request_stop()
            self.wait()
            self._recorder.finish()
        finally:
            self._recorder.close()
        return self._recorder.result


def record_processes(
    pids: Sequence[int],
    options: RecordOptions,
    on_start: Callable[[], None],
    timer_command: Sequence[str] = (),
) -> RecordResult:
    """Attach until the processes, the duration or `timer_command` end, or we are interrupted."""
    if timer_command and not shutil.which(timer_command[0]):  # Before the earlier recording is moved.
        is_file = os.sep in timer_command[0] and os.path.exists(timer_command[0])
        raise commands.exec_refusal(timer_command[0], errno.EACCES if is_file else errno.ENOENT)
    from perflat.record.invitation import Invitations, target_temporary_folder  # A launch need not wait for psutil.

    interruptions: list[int] = []
    target_tmp = target_temporary_folder(pids[0])
    # A script's background job starts with SIGINT ignored, and is still stopped by `kill -INT`.
    with (
        commands.catching_signals(_STOP_SIGNALS, interruptions.append, even_if_ignored=[signal.SIGINT]),
        Spool(target_tmp=target_tmp) as spool,
    ):
        folders = [os.path.dirname(spool.folder_in_target)] if spool.folder_in_target else []
        folders = [os.path.join(target_tmp, os.path.basename(each)) if target_tmp else each for each in folders]
        attachment = Attachment(pids, replace(options, temporary_folders=tuple(folders)), spool)
        invitations = Invitations(pids, spool)
        try:
            with commands.catching_signals(_STOP_SIGNALS, lambda _: attachment.request_stop()):
                invitations.renew()
                on_start()
                if not interruptions:
                    with _timed_by(timer_command, attachment.request_stop):
                        attachment.wait(invitations.renew)
        finally:
            for warning in invitations.withdraw():
                attachment.warn(warning)
            result = attachment.stop()
    return result


@contextlib.contextmanager
def _timed_by(command: Sequence[str], on_end: Callable[[], None]) -> Iterator[None]:
    """Runs the command, if there is one, unrecorded. Leaving waits for its end."""
    if not command:
        yield
        return
    try:
        process = subprocess.Popen(command)
    except OSError as error:
        raise commands.exec_refusal(command[0], error.errno or 0) from None

    def wait() -> None:
        process.wait()
        on_end()

    waiter = threading.Thread(target=wait)
    waiter.start()
    try:
        yield
    finally:
        waiter.join()
