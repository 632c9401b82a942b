"""One request for each way that work can travel. Each must end up in `far_side`, which sleeps.

The requests that follow never spend time in `stranger`, which runs beside them.
"""

import asyncio
import concurrent.futures as futures
import contextlib
import contextvars
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time

import perflat

NAP_SECONDS = 0.06


def far_side():
    time.sleep(NAP_SECONDS)
    return 42


def stranger():
    time.sleep(NAP_SECONDS)


async def far_side_async():
    await asyncio.sleep(NAP_SECONDS)
    return 42


def through_threads(pool):
    with perflat.request("submit"):
        assert pool.submit(far_side).result() == 42
    with perflat.request("map"):
        assert list(pool.map(lambda _: far_side(), range(2))) == [42, 42]
    with perflat.request("as_completed"):
        assert [done.result() for done in futures.as_completed([pool.submit(far_side)])] == [42]
    with perflat.request("nested pools"):
        assert pool.submit(lambda: pool.submit(far_side).result()).result() == 42
    with perflat.request("thread"):
        thread = threading.Thread(target=far_side)
        thread.start()
        thread.join()
    assert "run" not in vars(thread)
    with perflat.request("outer"), perflat.request("inner"):
        pool.submit(far_side).result()
    with perflat.request("forgets a job"):
        forgotten = pool.submit(stranger)
        far_side()
    forgotten.result()
    with perflat.request("runs a loop"):
        assert asyncio.run(asyncio.to_thread(far_side)) == 42


def through_processes():
    for method in ("fork", "spawn"):
        with futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(int).result()
            with perflat.request(f"{method} pool"):
                assert pool.submit(far_side).result() == 42


def through_a_batcher():
    work = queue.Queue()

    def ask():
        with perflat.request("batched"):
            answer = futures.Future()
            work.put((perflat.hand_over(), answer))
            assert answer.result() == 42

    clients = [threading.Thread(target=ask) for _ in range(3)]
    for thread in clients:
        thread.start()
    batch = [work.get() for _ in clients]
    stranger()
    with contextlib.ExitStack() as stack:
        for ticket, _ in batch:
            stack.enter_context(ticket)
        result = far_side()
    for _, answer in batch:
        answer.set_result(result)
    for thread in clients:
        thread.join()


async def through_tasks(pool):
    loop = asyncio.get_running_loop()
    with perflat.request("await"):
        await far_side_async()
    with perflat.request("gather"):
        await asyncio.gather(far_side_async(), asyncio.sleep(0), far_side_async())
    with perflat.request("to_thread"):
        await asyncio.to_thread(far_side)
    with perflat.request("run_in_executor"):
        await asyncio.create_task(asyncio.wait_for(loop.run_in_executor(pool, far_side), 60))

    def from_a_thread():
        with perflat.request("run_coroutine_threadsafe"):
            assert asyncio.run_coroutine_threadsafe(far_side_async(), loop).result() == 42

    await asyncio.to_thread(from_a_thread)

    async def consume(work):
        ticket, answer = await work.get()
        with ticket:
            answer.set_result(await far_side_async())

    work, answer = asyncio.Queue(), loop.create_future()
    consumer = asyncio.create_task(consume(work))
    with perflat.request("asyncio queue"):
        work.put_nowait((perflat.hand_over(), answer))
        await answer
    await consumer

    with perflat.request("behind a stranger"):
        loop.call_soon(stranger, context=contextvars.Context())
        await asyncio.sleep(0)
        await far_side_async()

    async def cancelled(started):
        with perflat.request("cancelled"):
            await loop.run_in_executor(pool, stuck, lambda: loop.call_soon_threadsafe(started.set))

    started = asyncio.Event()
    task = asyncio.create_task(cancelled(started))
    await started.wait()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def stuck(say_so):
    far_side()
    say_so()
    threading.Event().wait()


def main():
    run = asyncio.run if sys.argv[1:] != ["uvloop"] else __import__("uvloop").run
    through_processes()
    pool = futures.ThreadPoolExecutor(4)
    through_threads(pool)
    through_a_batcher()
    run(through_tasks(pool))
    with contextlib.suppress(KeyError), perflat.request("raised"):
        pool.submit(lambda: {}[far_side()]).result()
    with perflat.request("open"):
        pool.submit(stuck, lambda: os.kill(os.getpid(), signal.SIGKILL)).result()


if __name__ == "__main__":
    main()
