import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pytest

from offscript import Conversation, Turn
from tests.support.model_server import MODEL, ModelServer
from tests.support.offscript import invoke
from tests.support.processes import ROOT
from tests.support.traffic import write_lines

SPANISH = ROOT / "examples/averia_internet/conformant.jsonl"
EVERY_KIND = set(product(("WIC", "SSPC", "GR", "CSC"), (1, 2, 3, 4)))
SAID = ["Hello.", "I am ann@example.org.", "Which day?", "Monday.", "Booked.", "Thanks.", "Goodbye."]
SOURCE = Conversation("s", tuple(Turn(("agent", "user")[n % 2], text) for n, text in enumerate(SAID)))


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def check_forks_of(source, forks):
    assert Counter((fork["type"], fork["k"]) for fork in forks) == Counter(EVERY_KIND)
    for fork in forks:
        turn = fork["fork_turn_index"]
        assert fork["turns"][:turn] == source["turns"][:turn]
        assert fork["turns"][turn]["role"] == "agent"


@contextmanager
def chat_server(mishaps):
    """Answers each request from its content alone, but for those whose number has a mishap."""
    requests, ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            mishap = mishaps.get(
                len(requests), 200 if self.headers["Authorization"] == "Bearer hunter2" else 401
            )
            if mishap == "hang":
                ended.wait()
                return
            reply = f"<think>Hm.</think> Reply {len(request['messages'])} {request['seed']}"
            self.send_response(mishap)
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    {"choices": [{"message": {"content": reply}}], "echo": self.headers["Authorization"]}
                ).encode()
            )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            ended.set()
            server.shutdown()


def test_splicing_gives_every_type_and_position_in_the_dialogues_own_language(tmp_path):
    result = invoke("fork", SPANISH, "--sources", 3, "--out", out := tmp_path / "forks.jsonl")
    assert (result.stdout, "--donors" in result.stderr) == (f"Wrote 48 forks to {out}.\n", True)
    correct, forks = {c["conversation_id"]: c for c in read(SPANISH)}, read(out)
    for source in {fork["source"] for fork in forks}:
        check_forks_of(correct[source], [fork for fork in forks if fork["source"] == source])
    words = {word for c in correct.values() for turn in c["turns"] for word in turn["text"].split()}
    assert {word for fork in forks for turn in fork["turns"] for word in turn["text"].split()} <= words

    donors = write_lines(tmp_path / "donors.jsonl", [SOURCE])
    assert (
        invoke("fork", SPANISH, "--sources", 1, "--donors", donors, "--out", tmp_path / "mixed").stderr == ""
    )
    assert {"Goodbye." in str(fork) for fork in read(tmp_path / "mixed") if fork["type"] == "WIC"} == {True}

    before = out.read_bytes()
    assert "choose another --out" in invoke("fork", SPANISH, "--seed", 1, "--out", out).stderr
    assert out.read_bytes() == before


def test_an_endpoint_is_retried_and_an_interrupted_run_resumes_to_the_same_file(tmp_path):
    source = write_lines(tmp_path / "source.jsonl", [SOURCE])

    def fork(url, name):
        flags = ["--endpoint", url, "--model", "m", "--timeout", 2, "--out", tmp_path / name]
        return invoke("fork", source, *flags, fork_api_key="hunter2")

    with chat_server({}) as (url, requests):
        assert fork(url, "whole").returncode == 0
    check_forks_of(SOURCE.as_json(), read(tmp_path / "whole"))
    assert len({request["seed"] for request in requests}) == 1
    assert "ann@example.org" not in str(requests)
    instructed = [r["messages"] for r in requests if "New instruction" in r["messages"][0]["content"]]
    assert [m["content"] for m in instructed[4][2:]] == ["Hello.", "I am [email]."]
    assert "<think>" not in (tmp_path / "whole").read_text()

    with chat_server({2: 429, 5: "hang", 8: 503, 30: 400}) as (url, again):
        stopped = fork(url, "resumed")
        assert (stopped.returncode, "answered 400" in stopped.stderr, "hunter2" in stopped.stderr) == (
            2,
            True,
            False,
        )
        assert 0 < len(read(tmp_path / "resumed")) < 16
        with (tmp_path / "resumed").open("a") as file:
            file.write('{"made_by": "the mo')
        assert fork(url, "resumed").returncode == 0
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert len(again) < len(requests) + 12


@pytest.mark.slow
def test_forking_through_a_real_model_server(tmp_path):
    with ModelServer(tmp_path) as server:
        flags = ["--endpoint", f"{server.url}/v1", "--model", MODEL, "--max-tokens", 10]
        result = invoke(
            "fork", write_lines(tmp_path / "source.jsonl", [SOURCE]), *flags, "--out", tmp_path / "forks"
        )
    assert result.returncode == 0, result.stderr
    check_forks_of(SOURCE.as_json(), read(tmp_path / "forks"))
