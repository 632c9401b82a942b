"""Runs `perflat` in forks of a process that has imported it already.

Importing pandas costs ten times what a small report does. A fork is still a process of its own, with the real
`main()`, its user, folder, streams and exit status, and nothing that it caches reaches the next one.
"""

import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile

# These only read recordings. The others start or watch processes, which inherit how perflat was started.
COMMANDS = ("report", "regions", "ops", "gpu", "requests", "diff", "export", "view")
_MAX_REQUEST_BYTES = 1 << 20


class ForkServer:
    def __init__(self, prefix):
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            argv = [*prefix, sys.executable, "-P", __file__, str(theirs.fileno())]
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0)

    def run(self, argv, folder):
        """What `subprocess.run` would return, with the output captured as text."""
        os.umask(umask := os.umask(0o077))
        request = json.dumps([argv, str(folder), dict(os.environ), umask]).encode()
        reader, writer = os.pipe()
        with open(reader) as stdout, tempfile.TemporaryFile("w+") as stderr:
            with open(writer, "wb"):
                socket.send_fds(self.channel, [request], [writer, stderr.fileno()])
            output = stdout.read()
            status = int(self.channel.recv(16))
            stderr.seek(0)
            return subprocess.CompletedProcess(argv, status, output, stderr.read())

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.channel.close()


def _fork_for_each_request(channel):
    """Returns in each fork, which is then set up as its request asks."""
    while True:
        request, streams, *_ = socket.recv_fds(channel, _MAX_REQUEST_BYTES, 2)
        if not request:
            sys.exit()
        if (pid := os.fork()) == 0:
            break
        for stream in streams:
            os.close(stream)
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    channel.close()
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv, folder, environment, umask = json.loads(request)
    os.chdir(folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    # The old objects remember whether the server's own streams were terminals or seekable.
    sys.stdout, sys.stderr = (open(number, "w", closefd=False) for number in (1, 2))  # noqa: SIM115


if __name__ == "__main__":
    from perflat.cli import main

    for package in map(importlib.import_module, ("perflat.analysis", "perflat.report", "perflat.symbols")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in ("perflat.loading", "elftools.elf.elffile", "rich.progress"):
        importlib.import_module(name)
    gc.freeze()
    _fork_for_each_request(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(main())
