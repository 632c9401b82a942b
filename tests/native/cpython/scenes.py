"""Programs that stop at known places. Each stop prints the thread's own traceback, and waits for a line."""

import json
import os
import sys
import threading


def describe(frame):
    rows = []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        rows.append([name, code.co_filename, frame.f_lineno, code.co_firstlineno])
        frame = frame.f_back
    return rows


def message(frame, **more):
    fields = {"tid": threading.get_native_id(), "hexversion": sys.hexversion, "frames": describe(frame)}
    return json.dumps({**fields, **more}).encode() + b"\n"


def stop(**more):
    # On one line, and in C from the write on, so that the stack is as described when the message arrives.
    os.write(1, message(sys._getframe(), **more)) and os.read(0, 99)


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def recurse(depth, then=stop):
    return recurse(depth - 1, then) if depth else then()


class Awkward:
    def __init__(self):
        self.value = [item for item in self.items()]  # noqa: C416

    def items(self):
        yield from self.more_items()

    def more_items(self):
        try:
            raise KeyError
        except KeyError:
            yield sorted(
                [1],
                key=lambda _: self.attribute,
            )

    @property
    def attribute(self):
        return next(self.coroutine().__await__(), None)

    async def coroutine(self):
        namespace = {"then": Awkward.countdown.pop}
        source = "def far():\n" + "    x = [1, 2]\n" * 200 + "\n" * 300 + "    then()()\nfar()"
        exec(compile(source, "<generated>", "exec"), namespace)


def mixed():
    """Every way of entering a frame, first cold and then after the interpreter has specialised them."""
    Awkward.countdown = [stop, *[int] * 100, stop]
    while Awkward.countdown:
        Awkward()


def mixed_in_thread():
    in_thread(mixed)


def names():
    source = "def café(): привет()\ndef привет(): 你好()\ndef 你好(): 𠀀()\ndef 𠀀(): stop()\ncafé()"
    exec(compile(source, os.fsdecode(b"/a b;\xff\xfe/\xc3\xa9.py"), "exec"), {"stop": stop})


def deep(depth):
    sys.setrecursionlimit(int(depth) + 100)
    threading.stack_size(256 << 20)
    in_thread(recurse, int(depth))


def short_lived_functions():
    for number in range(30):
        namespace = {"stop": stop}
        exec(f"def function_{number:02}(): stop()", namespace)
        function = namespace.pop(f"function_{number:02}")
        function()
        del function


def short_lived_threads():
    for depth in range(20):
        in_thread(recurse, depth)


def crowd():
    forever = threading.Event()
    threads = [threading.Thread(target=forever.wait, daemon=True) for _ in range(200)]
    for thread in threads:
        thread.start()
    recurse(27, lambda: stop(others=[thread.native_id for thread in threads]))


def forker():
    if os.fork() == 0:
        stop()
        in_thread(stop)
        os._exit(0)
    os.wait()


def forks():
    stop()
    in_thread(forker)


def subinterpreter():
    stop()
    source = "import os\ndef inside(): os.write(1, b'{}\\n') and os.read(0, 99)\ninside()"
    try:
        import _interpreters as interpreters
    except ImportError:
        import _xxsubinterpreters as interpreters
    interpreters.run_string(interpreters.create(), source)
    stop()


def spin():
    while True:
        pass


def contention():
    sys.setswitchinterval(1000)
    waiter = threading.Thread(target=lambda: os.read(0, 99) and spin(), daemon=True)
    waiter.start()
    os.write(1, message(None, waiter=waiter.native_id))
    spin()


def alternation():
    sys.path.append(os.path.join(os.path.dirname(__file__), "..", "..", "workloads"))
    from python_cases import a, b

    os.write(1, message(None))
    while True:
        a()
        b()


globals()[sys.argv[1]](*sys.argv[2:])
