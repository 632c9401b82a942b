"""Does what each line of its input says, and answers with a line. Its first line of output is its pid.

It exits with 7 at the end of its input. The orders are the functions below, with whole-number arguments.
"""

import os
import select
import signal
import sys
import threading
import time

signals_caught = []


def work(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        sum(range(3000))


def run_queue_ns():
    with open("/proc/thread-self/schedstat") as file:
        return file.read().split()[1]


def recovered_work(milliseconds):
    work(milliseconds)


def work_until_told():
    print("working", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        work(1)


def stay_parked(arrived):
    arrived.release()
    threading.Event().wait()


def park(count):
    arrived = threading.Semaphore(0)
    for _ in range(count):
        threading.Thread(target=stay_parked, args=[arrived], daemon=True).start()
        arrived.acquire()


def work_in_thread(milliseconds):
    thread = threading.Thread(target=work, args=[milliseconds])
    thread.start()
    thread.join()


def churn_threads():
    """Each thread starts the next, and every tenth stays, so that one missed thread loses all the rest."""

    def link(number):
        time.sleep(0.0003)
        if not stop_churn.is_set():
            threading.Thread(target=link, args=[number + 1], daemon=True).start()
        else:
            last_link_ended.set()
        if number % 10 == 0:
            stayers.append(threading.get_native_id())
            wake_stayers.wait()
            stayers_done.release()

    threading.Thread(target=link, args=[1], daemon=True).start()


stop_churn, last_link_ended, wake_stayers = threading.Event(), threading.Event(), threading.Event()
stayers, stayers_done = [], threading.Semaphore(0)


def end_churn():
    stop_churn.set()
    last_link_ended.wait()
    woken = list(stayers)
    wake_stayers.set()
    for _ in woken:
        stayers_done.acquire()
    return " ".join(map(str, woken))


def ping_pong(rounds):
    there, back = os.pipe(), os.pipe()
    is_child = os.fork() == 0
    incoming, outgoing = (there[0], back[1]) if is_child else (back[0], there[1])
    if not is_child:
        os.write(outgoing, b"x")
    for _ in range(rounds):
        os.write(outgoing, os.read(incoming, 1))
    if is_child:
        os._exit(0)
    os.wait()


def catch(number):
    """The wakeup descriptor gets a byte for each delivery, where a Python handler may merge two."""
    reader, writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writer)
    signals_caught.append(reader)
    for caught in (number, signal.SIGUSR2):
        signal.signal(caught, lambda *_: None)


def next_signal():
    select.select(signals_caught, [], [])
    return os.read(signals_caught[0], 1)[0]


if __name__ == "__main__":
    print(os.getpid(), flush=True)
    for line in iter(sys.stdin.readline, ""):
        name, *arguments = line.split()
        print(globals()[name](*map(int, arguments)), flush=True)
    sys.exit(7)
