"""deploy/nginx.conf, with one of two replicas killed under load."""

import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.harness import ROOT
from support.servers import eventually, serve

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
FLAGS = ("--device", "cpu", "--threads", 1)


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_no_request_is_lost_with_a_replica(babbler, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serve(babbler, *FLAGS) as doomed, serve(babbler, *FLAGS) as survivor:
        site = (ROOT / "deploy" / "nginx.conf").read_text()
        for usual, own in {8000: port, 8001: doomed.port, 8002: survivor.port}.items():
            site = site.replace(f":{usual} ", f":{own} ").replace(f":{usual};", f":{own};")
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}\n{site} }}"
        )
        nginx = subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "errors"])
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
        options, ends, replies = (
            {"prompt": "ab", "max_tokens": 1500, "temperature": 0, "ignore_eos": True},
            threading.Event(),
            [],
        )

        def keep_asking():
            while not ends.is_set():
                replies.append(
                    client.completions.create(model="model", prompt="", extra_body=options).usage.completion_tokens
                )

        with ThreadPoolExecutor(6) as pool:
            try:
                eventually((tmp_path / "pid").exists)
                askers = [pool.submit(keep_asking) for _ in range(6)]
                eventually(lambda: len(replies) >= 6 and doomed.metric("ferrule_requests_running") > 1)
                doomed.process.kill()
                before = len(replies)
                eventually(lambda: len(replies) > before + 12 or any(asker.done() for asker in askers))
                ends.set()
                for asker in askers:
                    asker.result()
            finally:
                ends.set()
                nginx.terminate()
                nginx.wait()
    assert set(replies) == {1500}
    assert "upstream" in (tmp_path / "errors").read_text()
