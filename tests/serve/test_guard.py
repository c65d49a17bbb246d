"""Who may call, the limits, clients that misbehave, the page, and the server's end."""

import json
import signal
import subprocess
import sys

import pytest

from support.browser import browser
from support.servers import eventually, serve

PATH = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 3, "ignore_eos": True}
ENDLESS = SHORT | {"max_tokens": 60000, "logit_bias": {"64": 100}}
FLAGS = ("--device", "cpu", "--threads", 1, "--context", 1 << 16)
pytestmark = pytest.mark.xdist_group("guard")


@pytest.fixture(scope="module")
def server(babbler):
    with serve(
        babbler, *FLAGS, "--max-body", 2000, "--max-queue", 3, "--batch", 2, "--allow-host", "Ours.test"
    ) as running:
        yield running
        assert "failed" not in running.log() and "Traceback" not in running.log()


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (SHORT, {"Host": "ours.test:80", "Origin": "https://ours.test:80"}, 200),
        (SHORT, {"Host": "[::1]:8000", "Content_Type": "Application/JSON; charset=utf-8"}, 200),
        (b"\xef\xbb\xbf" + json.dumps(SHORT).encode(), {}, 200),
        (SHORT, {"Host": "theirs.test"}, 403),
        (SHORT, {"Host": "localhost.theirs.test", "Origin": "http://localhost.theirs.test"}, 403),
        (SHORT, {"Origin": "http://theirs.test"}, 403),
        (SHORT, {"Origin": "http://127.0.0.1:1"}, 403),
        (SHORT, {"Origin": "null"}, 403),
        (SHORT, {"Content_Type": "text/plain"}, 415),
        (SHORT, {"Content_Type": None}, 415),
        (SHORT | {"prompt": "a" * 2000}, {}, 413),
        ([b" " * 900] * 3, {}, 413),
        (b"{", {}, 400),
        (b"[" * 1500, {}, 400),
        (b'{"prompt": "\\ud800"}', {}, 400),
        (b'{"prompt": "a", "temperature": NaN}', {}, 400),
        (SHORT | {"prompt": ""}, {}, 400),
        (SHORT | {"prompt": [2**40]}, {}, 400),
        (SHORT | {"n": 4}, {}, 400),
        (None, {}, 405),
    ],
)
def test_a_request_gets_its_status(server, body, headers, status):
    found, reply = server.call(PATH, body, **headers)
    assert found == status, reply
    assert reply["choices"] if status == 200 else reply["error"]["message"]


def test_a_full_queue_refuses_and_dropped_clients_free_it(server):
    clients = [server.begin(PATH, ENDLESS | {"stream": stream}) for stream in (True, False, True)]
    eventually(lambda: (server.metric("ferrule_requests_running"), server.metric("ferrule_requests_waiting")) == (2, 1))
    status, reply = server.call(PATH, SHORT)
    assert (status, reply["error"]["type"]) == (429, "rate_limit_error")
    assert server.call("/health")[0] == 200
    for client in clients:
        client.close()
    eventually(lambda: server.metric("ferrule_kv_cache_live_tokens") + server.metric("ferrule_requests_waiting") == 0)
    assert server.metric('ferrule_tokens_total{kind="generated"}') < ENDLESS["max_tokens"]
    assert server.call(PATH, SHORT)[0] == 200


def test_clients_that_stall_are_let_go(babbler):
    with serve(babbler, *FLAGS, "--timeout", 1, "--batch", 1) as server:
        with server.begin(PATH, SHORT, length=1000) as sender:
            assert b" 408 " in sender.recv(100)
        with server.begin(PATH, ENDLESS | {"stream": True, "logprobs": 20}):
            eventually(lambda: server.metric("ferrule_requests_running"))
            assert server.call(PATH, SHORT)[0] == 200
            assert server.metric('ferrule_tokens_total{kind="generated"}') < ENDLESS["max_tokens"]


def test_sigterm_lets_replies_end(babbler):
    with serve(babbler, *FLAGS) as server, server.begin(PATH, ENDLESS | {"max_tokens": 4000, "stream": True}) as client:
        first = client.recv(10)
        server.process.send_signal(signal.SIGTERM)
        reply = first + client.makefile("rb").read()
        assert b'"finish_reason":"length"' in reply and b"[DONE]" in reply
        assert server.process.wait() == 0


def test_a_draft_model_changes_no_reply(server, babbler):
    body = SHORT | {"max_tokens": 20, "seed": 3}
    with serve(babbler, *FLAGS, "--draft", babbler, "--drafts", 3, "--option", "flush_denormals=off") as drafting:
        assert drafting.call(PATH, body)[1]["choices"] == server.call(PATH, body)[1]["choices"]
        assert drafting.metric("ferrule_accepted_draft_tokens_total") > 10


@pytest.mark.parametrize(("flags", "words"), [(["--host", "0.0.0.0"], "--api-key"), (["--api-key", ""], "empty")])
def test_it_will_not_listen_unguarded(babbler, flags, words):
    done = subprocess.run(
        [sys.executable, "-m", "ferrule", "serve", babbler, *flags], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and words in done.stderr


def test_a_key_guards_all_but_health_and_the_page_shows_replies_as_text(babbler, tmp_path):
    with serve(babbler, *FLAGS[:4], "--context", 900, "--api-key", "sesame") as server, browser(tmp_path) as page:
        assert [server.call(path)[0] for path in ("/health", "/", "/v1/models", "/metrics")] == [200, 200, 401, 401]
        assert [server.call(PATH, SHORT, Authorization=f"Bearer {key}")[0] for key in ("sesame", "sesam", "é")] == [
            200,
            401,
            401,
        ]

        page.open(server.address)
        page.wait_for("!document.getElementById('key').hidden")
        # The page sends no settings, so the test adds the bias that makes the model speak markup.
        page.evaluate("""{ const key = document.getElementById('key');
            key.value = 'sesame';
            key.dispatchEvent(new Event('change'));
            const own = fetch;
            window.sent = [];
            window.fetch = (path, init) => own(path, init.body ? { ...init, body: JSON.stringify({
                ...(sent[sent.length] = JSON.parse(init.body)),
                logit_bias: { 256: 100 }, max_tokens: 2 }) } : init); }""")
        page.wait_for("document.getElementById('model').textContent == 'model'")
        markup = "<img/src=x/onerror=window.ran=1>" * 2
        for turn in (1, 2):
            page.evaluate(
                "document.getElementById('message').value = '<b>Hi</b>'; document.getElementById('send').click()"
            )
            page.wait_for(f"sent.length == {turn} && document.getElementById('send').textContent == 'Send'")
        assert (
            page.evaluate("[...document.querySelectorAll('#messages *')].map(each => each.textContent)")
            == ["<b>Hi</b>", markup] * 2
        )
        assert page.evaluate("[window.ran, sent[1].messages.map(each => each.content)]") == [
            None,
            ["<b>Hi</b>", markup, "<b>Hi</b>"],
        ]
        assert all(url.startswith(server.address) for _, url in page.requests)
