"""`ferrule serve` as a process, on a free port of the loopback address."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHAT_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def eventually(condition):
    """Waits for what another process is about to do. The bound is only against hanging."""
    for _ in range(6000):
        if value := condition():
            return value
        time.sleep(0.05)
    raise AssertionError("it never happened")


class Server:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        eventually(lambda: "http://" in self.log() or process.poll() is not None)
        assert process.poll() is None, self.log()
        self.port = int(re.search(r"http://[\d.]+:(\d+)", self.log())[1])
        self.address = f"http://127.0.0.1:{self.port}"

    def log(self):
        return self._log_path.read_text()

    def call(self, path, body=None, **headers):
        """The status and the reply. A header that is None is left out."""
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            content = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request(
                "GET" if body is None else "POST", path, content, {k: v for k, v in headers.items() if v is not None}
            )
            response = connection.getresponse()
            text = response.read()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text.decode()

    def begin(self, path, body, length=None):
        """A socket that has sent a request, and has read nothing."""
        content, connection = json.dumps(body).encode(), socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect(("127.0.0.1", self.port))
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nConnection: close\r\n"
        connection.sendall(f"{head}Content-Length: {length or len(content)}\r\n\r\n".encode() + content)
        return connection

    def metric(self, name):
        return sum(map(float, re.findall(rf"^{re.escape(name)}\S* (\S+)$", self.call("/metrics")[1], re.MULTILINE)))


@contextlib.contextmanager
def serve(model, *flags, python=sys.executable):
    with tempfile.NamedTemporaryFile() as log:
        command = [python, "-m", "ferrule", "serve", model, "--port", 0, *flags]
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        try:
            yield Server(process, Path(log.name))
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(120)
            finally:
                process.kill()
