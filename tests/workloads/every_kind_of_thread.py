"""Runs known Python stacks in every kind of thread and process, a little in each. It needs only Python 3.9."""

import ctypes
import os
import subprocess
import sys
import threading
import time


def burn(seconds=0.08):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def in_generator():
    yield burn()


def in_thread():
    burn()


def in_brief_thread():
    burn(0.001)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def in_callback(_):
    burn()


def in_fork():
    burn()


def in_child():
    burn(0.15)


def in_shell():
    burn(0.15)


def main():
    list(in_generator())
    for function in [in_thread] + [in_brief_thread] * 200:
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()
    libc, native = ctypes.CDLL(None), ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(native), None, in_callback, None)
    libc.pthread_join(native, None)
    if os.fork() == 0:
        in_fork()
        os._exit(0)
    os.wait()
    subprocess.run([sys.executable, "-S", __file__, "in_child"], check=True)
    os.system(f"{sys.executable} -S {__file__} in_shell")


globals()[sys.argv[1] if sys.argv[1:] else "main"]()
