"""Debian's Firefox, driven through WebDriver BiDi. Playwright needs a build of its own, or commands that ESR lacks."""

import itertools
import json
import shutil
import subprocess
import time
from contextlib import contextmanager

from tests.harness import Child

PATIENCE_SECONDS = 60
ENTER, TAB = "\ue007", "\ue004"


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._send("browsingContext.setViewport", context=self._context, viewport={"width": 1280, "height": 800})

    def _send(self, method, **parameters):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(PATIENCE_SECONDS))).get("id") != number:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        for address in ("about:blank", url):
            self._send("browsingContext.navigate", context=self._context, url=address, wait="complete")
        self.expect("document.querySelector('.lane') !== null", True)

    def evaluate(self, expression):
        target = {"context": self._context}
        found = self._send(
            "script.evaluate", expression=f"JSON.stringify({expression})", target=target, awaitPromise=False
        )
        assert found["type"] == "success", found["exceptionDetails"]["text"]
        return json.loads(found["result"].get("value", "null"))

    def expect(self, expression, wanted):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := self.evaluate(expression)) != wanted and time.monotonic() < deadline:
            time.sleep(0.05)
        assert found == wanted

    def expect_texts(self, selector, wanted):
        self.expect(f"{_all(selector)}.map(one => one.textContent.trim())", wanted)

    def press(self, selector, text="", shares=(0.5,), y=8):
        """Clicks the first such element that has the text, or drags over it from one share of its width to another."""
        found = f"{_all(selector)}.find(one => one.textContent.includes({json.dumps(text)}))"
        self.expect(f"Boolean({found})", True)
        box = self.evaluate(f"({found}.scrollIntoView({{block: 'center'}}), {found}.getClientRects()[0])")
        first, *rest = (
            {"type": "pointerMove", "x": round(box["x"] + share * box["width"]), "y": round(box["y"] + y)}
            for share in shares
        )
        self._act("pointer", [first, {"type": "pointerDown", "button": 0}, *rest, {"type": "pointerUp", "button": 0}])

    def type(self, keys):
        self._act("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])


@contextmanager
def firefox(folder):
    """With a new profile in that folder, and no name resolved."""
    from websockets.sync.client import connect

    program = shutil.which("firefox-esr")
    assert program, "firefox-esr is not on PATH: `apt install firefox-esr`"
    (folder / "user.js").write_text('user_pref("network.dns.disabled", true);\nuser_pref("network.proxy.type", 0);\n')
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    with Child(command, stderr=subprocess.PIPE, text=True, env={"HOME": str(folder)}) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "BiDi listening on" in line)
            with connect(f"{address}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
