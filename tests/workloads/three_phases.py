"""Python code, native code on another thread, and a sleep. Each is long enough for an emulator at a low rate."""

import threading
import time
import zlib

import perflat


def repeat(step):
    end, rounds = time.thread_time() + 0.7, 0
    while (rounds := rounds + 1) < 50 or time.thread_time() < end:
        step()


def interpret():
    repeat(lambda: sum(number * number for number in range(500)))


def compress():
    text = bytes(range(256)) * 200
    repeat(lambda: zlib.compress(text))


def pause():
    time.sleep(1)


if __name__ == "__main__":
    with perflat.region("marked"):
        interpret()
    thread = threading.Thread(target=compress)
    thread.start()
    thread.join()
    pause()
