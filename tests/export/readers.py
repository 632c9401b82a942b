"""The real readers of each format, from scripts/get-export-readers."""

import base64
import json
import re
import subprocess
from contextlib import contextmanager

from tests.browser import offline_page
from tests.harness import tool

# No such host exists: the browser's requests for it are answered from a folder.
_ORIGIN = "https://reader.invalid"


@contextmanager
def _serving(browser, folder):
    def answer(route):
        path = folder / route.request.url.removeprefix(f"{_ORIGIN}/")
        if path.is_file():
            route.fulfill(path=path)
        else:
            route.fulfill(body="", content_type="text/html")

    with offline_page(browser) as page:
        page.context.route(f"{_ORIGIN}/**", answer)
        page.goto(f"{_ORIGIN}/index.html")
        yield page


def pprof(path, *flags):
    result = subprocess.run([tool("readers/pprof"), *flags, path], capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def pprof_top(path, *flags):
    """{name: (flat seconds, cumulative seconds)}"""
    text = pprof(path, "-top", "-unit=ns", "-nodefraction=0", *flags)
    rows = re.findall(r"^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)ns +\S+% +(.*)$", text, re.MULTILINE)
    return {name: (int(flat) / 1e9, int(total) / 1e9) for flat, total, name in rows}


def through_speedscope(browser, path):
    """Import a file into speedscope's app, and return what the app then saves."""
    with _serving(browser, tool("readers/speedscope")) as page:
        page.locator("input[type=file]").set_input_files(path)
        page.get_by_text("Left Heavy").wait_for()
        with page.expect_download() as download:
            page.get_by_text("Export").click()
        return json.loads(download.value.path().read_text())


_START_TRACE_PROCESSOR = """() => {
    const worker = new Worker("engine_bundle.js");
    const { port1, port2 } = new MessageChannel();
    worker.postMessage(port2, [port2]);
    const received = [];
    let wake = () => {};
    port1.onmessage = (event) => { received.push(...event.data); wake(); };
    window.send = (bytes) => port1.postMessage(Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0)));
    window.receive = async () => {
        if (!received.length) await new Promise((resolve) => (wake = resolve));
        return received.splice(0);
    };
}"""


class TraceProcessor:
    """Perfetto's trace processor in a browser's worker, spoken to in its own RPC protocol."""

    def __init__(self, page):
        from perfetto.trace_processor.platform import PlatformDelegate
        from perfetto.trace_processor.protos import ProtoFactory

        self._page, self._protos, self._calls = page, ProtoFactory(PlatformDelegate()), 0
        page.evaluate(_START_TRACE_PROCESSOR)

    def _call(self, method, **arguments):
        from google.protobuf.message import DecodeError

        stream = self._protos.TraceProcessorRpcStream
        self._calls += 1
        request = stream(msg=[{"seq": self._calls, "request": method, **arguments}]).SerializeToString()
        self._page.evaluate("bytes => send(bytes)", base64.b64encode(request).decode())
        received = b""
        while True:
            received += bytes(self._page.evaluate("receive()"))
            try:
                replies = stream.FromString(received).msg
            except DecodeError:
                continue  # A reply comes in pieces.
            if all(not reply.query_result.batch for reply in replies) or (
                replies[-1].query_result.batch[-1].is_last_batch
            ):
                return replies

    def load(self, path):
        self._call("TPM_RESET_TRACE_PROCESSOR", reset_trace_processor_args={})
        (reply,) = self._call("TPM_APPEND_TRACE_DATA", append_trace_data=path.read_bytes())
        assert not reply.append_result.error
        (reply,) = self._call("TPM_FINALIZE_TRACE_DATA")
        assert not reply.finalize_data_result.error
        assert self.query("select name from stats where value > 0 and severity != 'info'") == []

    def query(self, sql):
        from perfetto.common.query_result_iterator import QueryResultIterator

        results = [reply.query_result for reply in self._call("TPM_QUERY_STREAMING", query_args={"sql_query": sql})]
        assert not results[0].error, results[0].error
        rows = QueryResultIterator(results[0].column_names, [batch for result in results for batch in result.batch])
        return [tuple(vars(row).values()) for row in rows]


@contextmanager
def trace_processor(browser):
    with _serving(browser, tool("readers/perfetto")) as page:
        yield TraceProcessor(page)
