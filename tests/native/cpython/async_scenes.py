"""Event loops that wait in known places. Each prints a message once its tasks are suspended.

A line on standard input wakes `read_line`. Usage: async_scenes.py SCENE [asyncio|uvloop|pure]
"""

import asyncio
import json
import os
import sys
import time


def say(**fields):
    os.write(1, json.dumps(fields).encode() + b"\n")


def say_soon(turns=10):
    """Each turn of the loop lets tasks start one level more."""
    loop = asyncio.get_running_loop()
    if turns:
        loop.call_soon(say_soon, turns - 1)
    else:
        say(now_ns=time.monotonic_ns())


async def nap(seconds):
    await asyncio.sleep(seconds)


async def early():
    await nap(1000)


async def late():
    await nap(2000)


async def read_line():
    loop = asyncio.get_running_loop()
    readable = loop.create_future()
    loop.add_reader(0, lambda: readable.set_result(os.read(0, 99)))
    await readable
    loop.remove_reader(0)


async def never():
    await asyncio.get_running_loop().create_future()


async def lines():
    while True:
        yield await read_line()


class Awaitable:
    def __await__(self):
        return (yield from self.inner().__await__())

    async def inner(self):
        async for _ in lines():
            pass


async def chain():
    await Awaitable()


async def timers():
    await asyncio.gather(late(), asyncio.gather(early(), never()))


async def with_wait():
    await asyncio.wait([asyncio.ensure_future(with_timeout())])


async def with_timeout():
    await asyncio.wait_for(asyncio.ensure_future(early()), 5000)


async def family():
    await asyncio.ensure_future(with_wait())


async def group():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(early())


async def producer(queue):
    await read_line()
    queue.put_nowait(1)
    await never()


async def consumer(queue):
    await queue.get()
    say_soon()
    await never()


async def pipeline():
    queue = asyncio.Queue()
    await asyncio.gather(never(), consumer(queue), producer(queue), late(), never())


async def idle_server():
    await asyncio.gather(late(), asyncio.Queue().get())


async def blocking_call():
    say()
    os.read(0, 99)


async def multitude():
    await asyncio.gather(*(late() for _ in range(3000)))


async def hundreds():
    await asyncio.gather(early(), *(late() for _ in range(500)))


async def everything():
    await asyncio.gather(chain(), timers(), family())


async def main(scene):
    say_soon()
    await scene()


def run(scene, flavour="asyncio"):
    if flavour == "uvloop":
        import uvloop

        loop = uvloop.new_event_loop()
    else:
        loop = asyncio.new_event_loop()
    if flavour == "pure":
        loop.set_task_factory(lambda loop, coroutine, **more: asyncio.tasks._PyTask(coroutine, loop=loop))
        loop.create_future = lambda: asyncio.futures._PyFuture(loop=loop)
    loop.run_until_complete(main(globals()[scene]))


run(*sys.argv[1:])
