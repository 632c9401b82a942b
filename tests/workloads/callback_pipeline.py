"""Two one-thread executors, chained by callbacks. `upload` is the slower stage, and both mostly wait."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from stopwatch import timed

ITEMS = 75
first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
finished = threading.Event()


def download(item):
    time.sleep(0.010)
    return item


def upload(item):
    time.sleep(0.040)
    return item


def after_upload(future):
    if future.result() == ITEMS - 1:
        finished.set()


def after_download(future):
    second.submit(timed, "upload", upload, future.result()).add_done_callback(after_upload)


for item in range(ITEMS):
    first.submit(timed, "download", download, item).add_done_callback(after_download)
finished.wait()
