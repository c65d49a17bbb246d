"""Headless Chromium, driven over its debugging pipe. It can resolve no name, so it reaches only local servers."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import pytest


class Browser:
    def __init__(self, commands, answers):
        self._commands, self._answers = commands, answers
        self._unread, self._count, self._session = b"", 0, {}
        self.requests = []  # the page's, each as its method and address
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        self.call("Network.enable")

    def call(self, method, **params):
        self._count += 1
        self._commands.write(
            json.dumps({"id": self._count, "method": method, "params": params} | self._session).encode() + b"\0"
        )
        while True:
            while b"\0" not in self._unread:
                more = self._answers.read(1 << 16)
                assert more, "Chromium has ended"
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            message = json.loads(text)
            if message.get("method") == "Network.requestWillBeSent":
                self.requests.append((message["params"]["request"]["method"], message["params"]["request"]["url"]))
            if message.get("id") == self._count:
                assert "error" not in message, message
                return message["result"]

    def open(self, address):
        self.call("Page.navigate", url=address)
        self.wait_for(f"location.href.startsWith({json.dumps(address)}) && document.readyState == 'complete'")

    def evaluate(self, script):
        result = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait_for(self, script):
        for _ in range(2400):
            if value := self.evaluate(script):
                return value
            time.sleep(0.05)
        raise AssertionError(f"{script} never held. The page says: {self.evaluate('document.body.innerText')}")


@contextlib.contextmanager
def browser(profile):
    program = shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed")
    (its_input, commands), (answers, its_output) = os.pipe(), os.pipe()
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
    flags += [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    command = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "-", program, *flags]
    process = subprocess.Popen(command, stdin=its_input, stdout=its_output, stderr=subprocess.DEVNULL)
    os.close(its_input)
    os.close(its_output)
    try:
        with open(commands, "wb", 0) as writer, open(answers, "rb", 0) as reader:
            yield Browser(writer, reader)
    finally:
        process.terminate()
        process.wait()
