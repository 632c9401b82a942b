"""Two threads take two locks in opposite orders, and hang. It gives up after a minute.

python examples/deadlock.py &
perflat dump -p $!
"""

import queue
import threading
import time

weights_lock, metrics_lock, finished = threading.Lock(), threading.Lock(), queue.Queue()


def save_checkpoint():
    with weights_lock:
        time.sleep(0.1)
        with metrics_lock:
            finished.put("saved")


def update_metrics():
    with metrics_lock:
        time.sleep(0.1)
        with weights_lock:
            finished.put("updated")


threading.Thread(target=save_checkpoint, name="checkpointer", daemon=True).start()
threading.Thread(target=update_metrics, name="metrics", daemon=True).start()
finished.get(timeout=60)
