"""Headless Chromium, driven over its DevTools pipe, which needs no driver and opens no port."""

import itertools
import json
import os
import select
import subprocess

import pytest
from testbed import needs

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, process):
        self.process = process
        self.ids = itertools.count(1)
        self.unread = b""
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            piece = os.read(self.process.stdout.fileno(), 1 << 20)
            assert piece, "Chromium has gone"
            self.unread += piece
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != request["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, script):
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"Promise.all({elements}.map(async e => {expression}))")

    def text(self, selector):
        return " ".join(" ".join(self.each(selector, "e.textContent")).split())

    def rows(self, section):
        cells = r"[...e.cells].map(cell => cell.innerText.trim().replace(/\s+/g, ' '))"
        return self.each(f"#{section} tbody tr", cells)

    def lettering(self, plot):
        """The pieces of text in one of the page's plots."""
        source = "new TextDecoder().decode(Uint8Array.from(atob(e.src.split(',')[1]), c => c.charCodeAt()))"
        drawing = f"new DOMParser().parseFromString({source}, 'image/svg+xml')"
        texts = f"[...{drawing}.querySelectorAll('text')].map(text => text.textContent)"
        (found,) = self.each(f'img[data-plot="{plot}"]', texts)
        return found


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    command = [needs.chromium(), *FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    # Chromium reads from descriptor 3 and writes to 4.
    wiring = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "bash"]
    with subprocess.Popen([*wiring, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
