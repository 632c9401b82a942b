"""Short calls that give up the GIL, alone and then beside a busy thread, from which each must get it back."""

import hashlib
import threading

from stopwatch import timed

BLOCK = bytes(200_000)
stop = False


def background():
    while not stop:
        sum(range(200))


def hash_blocks():
    for _ in range(400):
        hashlib.md5(BLOCK)


def alone():
    hash_blocks()


def contended():
    hash_blocks()


timed("alone", alone)
threading.Thread(target=background).start()
timed("contended", contended)
stop = True
