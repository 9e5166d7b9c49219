"""The running service among callers who are many, large or gone."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

from tests.support.offscript import Server
from tests.support.processes import eventually


def test_long_guard_calls_queue_and_hold_up_neither_probes_nor_short_calls(reference_file, clinic, tmp_path):
    turns = [turn.as_json() for conversation in clinic.healthy for turn in conversation.turns][:600]
    long = json.dumps({"turns": turns}).encode() + b" " * 300_000
    with Server(tmp_path, reference=reference_file) as server, ThreadPoolExecutor(48) as callers:
        calls = [callers.submit(server.http.post, "/v1/guard", content=long, timeout=600) for _ in range(48)]
        eventually(lambda: any(call.done() for call in calls), "the first answer")
        assert server.http.get("/readyz").is_success
        assert server.metric("database_up") == 1
        assert server.http.post("/v1/guard", json={"turns": turns[:3]}).is_success
        # In a shared queue, these three would have come last.
        assert sum(call.done() for call in calls) < len(calls) / 2
        assert {call.result().status_code for call in calls} == {200}


def test_a_client_that_hangs_up_leaves_no_traceback(reference_file, tmp_path):
    with Server(tmp_path, reference=reference_file) as server:
        for route in ("events", "traces", "guard", "references"):
            with socket.create_connection(("127.0.0.1", server.port)) as client:
                client.sendall(
                    f"POST /v1/{route} HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{{".encode()
                )
        assert server.http.get("/readyz").is_success
    assert "Traceback" not in server.output()
