"""From a call on a real topic to an event on another, and at a webhook, with default settings."""

import base64
import json
import time

import httpx

from offscript.pipeline.publish import signed_headers
from offscript.service import run_service
from offscript.settings import Settings
from tests.support.processes import eventually
from tests.support.receiver import receiving
from tests.support.traffic import encoded

# From the example that Standard Webhooks publishes.
SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
KEY = base64.b64decode(SECRET.removeprefix("whsec_"))


def test_the_signature_is_that_of_the_published_example():
    assert signed_headers(KEY, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}') == {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }


def test_a_violation_of_an_open_conversation_reaches_the_topic_and_the_webhook(broker, tmp_path, monkeypatch):
    # The service tunes its interpreter, which other tests share.
    for name in ("gc.freeze", "gc.set_threshold", "sys.setswitchinterval"):
        monkeypatch.setattr(name, lambda *_: None)
    (rules := tmp_path / "rules.yml").write_text("[{name: log-in, step: refund, after: login}]")
    topic, output = broker.new_topic(), broker.new_topic()
    turns = [{"role": "user", "text": "My money, please"}, {"role": "tool_call", "text": "refund"}]
    stamped = [turn | {"conversation_id": "c", "timestamp": time.time() + n} for n, turn in enumerate(turns)]
    broker.produce(topic, encoded(stamped))
    with receiving() as receiver:
        given = {"database": f"sqlite:///{tmp_path}/offscript.db", "port": 0, "rules": [rules]}
        given |= {"output_topic": output, "webhook_url": receiver.url, "webhook_secret": SECRET}
        with run_service(Settings(**given | broker.flags(topic))) as service:
            eventually(lambda: len(receiver.events) == 2 == len(broker.records(output)), "the events")
            assert httpx.get(f"{service.url}/v1/conversations/c").json()["status"] == "open"

    violation, opened = receiver.events
    assert (violation["type"], opened["type"]) == ("offscript.violation", "offscript.incident.opened")
    page = f"{service.url.replace('127.0.0.1', 'localhost')}/?conversation=c&visit=1"
    expected = {"rule": "log-in", "conversation_id": "c", "turn": 1, "page_url": page}
    assert expected.items() <= violation["data"].items()
    for headers, body in receiver.requests:
        signed = signed_headers(KEY, json.loads(body)["id"], int(headers["webhook-timestamp"]), body)
        assert {name: headers[name] for name in signed} == signed

    records = broker.records(output)
    assert {r.key.decode(): json.loads(r.value) for r in records} == {
        e["subject"]: e for e in receiver.events
    }
    assert {dict(r.headers)["content-type"] for r in records} == {b"application/cloudevents+json"}
