"""The client, against a server on the loopback address that can stall, limit and fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cli.running import refusal, vlnkit
from tests.world.drawn import load
from vlnkit.env import RemoteModel
from vlnkit.errors import InputError

KEY = "sk-made-up-for-this-test"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers["Authorization"], request))
        act = next(server.acts, "answer")
        if act == "stall":
            server.finished.wait()
        if act in ("stall", "hang up"):
            return
        reply = {"error": {"message": f"Refused {self.headers['Authorization']}"}}
        if act == "answer":
            reply = {"choices": [{"message": {"content": server.answer(request["messages"][0]["content"])}}]}
        self.send_response(act if isinstance(act, int) else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(b"<html>" if act == "page" else json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}/v1"
        server.requests, server.acts, server.answer, server.finished = [], iter(()), str.upper, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_requests_wait_together_and_answers_keep_their_order(server):
    together = threading.Barrier(3, timeout=20)
    server.answer = lambda prompt: (together.wait(), prompt.upper())[1]
    model = RemoteModel("big", server.address, max_tokens=9, temperature=0, concurrency=3, retries=0)
    assert model(list("abcdef")) == list("ABCDEF")
    request = {"model": "big", "messages": [{"role": "user", "content": "a"}], "max_completion_tokens": 9}
    assert ("/v1/chat/completions", f"Bearer {KEY}", request | {"temperature": 0}) in server.requests


def test_stalls_limits_and_failures_are_tried_again(server):
    server.acts = iter(["stall", "hang up", 429, 500, 503])
    assert RemoteModel("big", server.address, timeout=1)(["a"]) == ["A"]
    assert len(server.requests) >= 6


@pytest.mark.parametrize("act, tries", [(500, 3), (401, 1), ("page", 1), ("nothing", 1)])
def test_a_lasting_failure_is_an_error_and_never_an_answer(server, act, tries):
    server.acts = iter([act] * 9)
    with pytest.raises(ConnectionError, match=server.address) as caught:
        RemoteModel("big", server.address, retries=2)(["a"])
    assert len(server.requests) == tries and KEY not in str(caught.value)


def test_a_run_goes_on_after_an_outage_and_writes_no_key(server, demo_root, tmp_path, capsys):
    def written():
        return b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()).decode(errors="ignore")

    server.answer, server.acts = lambda _: f"Your key is {KEY}.\nAction: [stop]", iter(["answer"] * 8 + [500] * 4)
    command = ["evaluate", "prompted", "--model=big", "--address", server.address, "--root", demo_root]
    command += ["--batch-size=4", "--concurrency=1", "--retries=0", "--out", tmp_path / "walks.json"]
    said = refusal(capsys, *command)
    assert "500" in said and "Your key is" in written() and KEY not in said + written()
    assert "was begun with the policy's model" in refusal(capsys, *command, "--model=small")

    server.acts = iter(())
    vlnkit(*command)
    assert "after 8 of 12 episodes" in capsys.readouterr().err
    assert len(load(tmp_path / "walks.json")) == 12 and KEY not in written()


def test_an_address_must_be_a_plain_url(server):
    for address in ("", server.address.removeprefix("http://"), server.address.replace("//", "//me:secret@")):
        with pytest.raises(InputError, match="The address must") as caught:
            RemoteModel("big", address)
        assert "secret" not in str(caught.value)
