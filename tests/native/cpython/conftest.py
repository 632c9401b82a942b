import functools

import pytest

from tests.native.cpython.driver import HERE, Conversation, Reader, build
from tests.native.cpython.interpreters import EVERY_VERSION, find_interpreter


@pytest.fixture(scope="session")
def interpreter_named(tmp_path_factory):
    return functools.cache(lambda name: find_interpreter(name, lambda: tmp_path_factory.mktemp(name)))


@pytest.fixture(params=EVERY_VERSION)
def python(request, interpreter_named):
    return interpreter_named(request.param)


@pytest.fixture(scope="session")
def reader_program(tmp_path_factory):
    return build("read_stacks.c", tmp_path_factory.mktemp("reader"))


@pytest.fixture
def converse():
    """Starts a Conversation that ends with the test."""
    started = []

    def start(*command, kind=Conversation):
        started.append(kind(*command))
        return started[-1]

    yield start
    for conversation in started:
        conversation.close()


@pytest.fixture
def stage(python, reader_program, converse):
    """Starts a scene, and gives the target, its first message and a reader attached to it."""

    def start(scene, *arguments, script="scenes.py"):
        target = converse(python, "-B", HERE / script, scene, *arguments)
        message = target.hear()
        return target, message, converse(reader_program, target.pid, kind=Reader)

    return start
