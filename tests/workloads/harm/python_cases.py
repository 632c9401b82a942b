"""Each case does something that a profiler's signal could disturb, and prints what it saw.

Usage: python_cases.py CASE [profile]. With `profile`, it runs inside perflat.profile(), and saves perflat.data.
"""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

libc = ctypes.CDLL(None, use_errno=True)


def burn(seconds=0.1):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def zeromq():
    """pyzmq retries an interrupted call, so this counts them below it."""
    import zmq

    with open("/proc/self/maps") as maps:
        library = ctypes.CDLL(next(line.split()[-1] for line in maps if "libzmq" in line))
    with zmq.Context() as context, context.socket(zmq.PAIR) as left, context.socket(zmq.PAIR) as right:
        right.connect(f"tcp://127.0.0.1:{left.bind_to_random_port('tcp://127.0.0.1')}")
        buffer, failures, end = ctypes.create_string_buffer(8), 0, time.thread_time() + 0.25
        while time.thread_time() < end:
            failures += library.zmq_send(ctypes.c_void_p(left.underlying), b"ping", 4, 0) != 4
            failures += library.zmq_recv(ctypes.c_void_p(right.underlying), buffer, 8, 0) != 4
    print("failures:", failures)


def subprocesses():
    outputs = {subprocess.check_output("echo $LD_PRELOAD $PERFLAT_TIMER.", shell=True) for _ in range(60)}
    print(outputs, subprocess.call(["grep", "^Sig[BIP]", "/proc/self/status"]), "LD_PRELOAD" in os.environ)
    burn()


def own_handlers():
    caught = []
    burn()
    print(signal.signal(signal.SIGURG, lambda number, _: caught.append(number)), libc.usleep(1))
    burn()
    in_thread(burn)
    signal.raise_signal(signal.SIGURG)
    print(caught)


def wakeup_descriptor_and_sigprof():
    reader, writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGPROF, lambda *_: None)
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    burn(0.2)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(set(os.read(reader, 4096)))


def masks():
    burn()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    burn()
    print(before, signal.sigpending(), signal.sigtimedwait(signal.valid_signals(), 0))
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def fault_handler():
    faulthandler.enable()
    burn()
    code = "import faulthandler; faulthandler.enable(); sum(range(3_000_000)); faulthandler._stack_overflow()"
    child = subprocess.run(["prlimit", "--core=0", sys.executable, "-c", code], capture_output=True, text=True)
    print(child.returncode, child.stderr.splitlines()[0])
    faulthandler.disable()
    burn()


def small_thread_stacks():
    threading.stack_size(max(32768, os.sysconf("SC_THREAD_STACK_MIN")))
    for _ in range(5):
        in_thread(burn, 0.03)


def process_pools():
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(burn, [0.04] * 4))


def greenlets():
    import gevent

    def take_turns(number):
        for _ in range(100):
            burn(0.0003)
            gevent.sleep(0)
        return number

    print([job.value for job in gevent.joinall([gevent.spawn(take_turns, number) for number in range(8)])])


def data_loader():
    import torch

    torch.manual_seed(0)
    model, loader = torch.nn.Linear(256, 256), torch.utils.data.DataLoader(torch.ones(2048, 256), 32, num_workers=2)
    for batch in [*loader, *loader]:
        model(batch).sum().backward()
    burn()
    print(float(model.bias.grad.sum()))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    if sys.argv[2:] == ["profile"]:
        import perflat

        with perflat.profile(backend="timer", operators=False) as profile:
            globals()[sys.argv[1]]()
        profile.save("perflat.data")
    else:
        globals()[sys.argv[1]]()
    print("done")
