"""The main job, with nothing faked: turns on Kafka become a page, and the page resolves."""

import re

from tests.support.monitoring import Alertmanager, Prometheus, webhook
from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.traffic import encoded, renamed, turn_events

WINDOW = 30


def test_forked_traffic_pages_and_healthy_traffic_resolves(broker, reference_file, clinic, tmp_path):
    topic = broker.new_topic()
    settings = {"reference": reference_file, "window": WINDOW, "alert_hold_seconds": 3, **broker.flags(topic)}

    def send(name, conversations):
        broker.produce(topic, encoded(turn_events(renamed(conversations, name, agent_version="2.1"))))

    def pages(status):
        return [a for a in sent if a["labels"]["alertname"] == "ProcedureDrift" and a["status"] == status]

    with (
        webhook() as (url, sent),
        Server(tmp_path, **settings) as server,
        Alertmanager(tmp_path, url) as alertmanager,
        Prometheus(tmp_path, [server], alertmanager) as prometheus,
    ):
        send("healthy", clinic.healthy)
        assert [window["status"] for window in server.wait_for_windows(2)] == ["ok", "ok"]
        eventually(lambda: prometheus.query("offscript_flowkl < offscript_flowkl_threshold"), "a scrape")
        eventually(lambda: prometheus.query("count_over_time(offscript:drift_alerting:max[1m]) > 3"), "rules")
        assert prometheus.query("ALERTS") == []
        assert sent == []

        send("forked", clinic.forked[: 3 * WINDOW])
        page = eventually(lambda: pages("firing"), "the page")[0]
        assert page["labels"]["workflow"] == "clinic_appointment"
        assert page["labels"]["agent_version"] == "2.1"
        assert re.fullmatch(
            r"Leading change: .+ in the reference\)\. FlowKL is .+", page["annotations"]["description"]
        )
        address = page["annotations"]["page_url"]
        assert address == f"http://localhost:{server.port}/?incident=1"
        link = address.partition(str(server.port))[2]
        assert all(words in server.http.get(link).text for words in ("Alerting", "forked-", "Not yet"))
        server.wait_for_windows(5)
        assert pages("resolved") == []

        send("fixed", clinic.healthy + clinic.healthy)
        eventually(lambda: pages("resolved"), "the page to resolve")
        assert "The agent returned to its procedure." in server.http.get(link).text
        server.wait_for_windows(9)
        assert server.metric("conversations_scored_total") == 9 * WINDOW
        assert server.metric("events_late_total") == 0
        assert server.metric("consumer_lag_records") == 0
        turns = server.conversation("forked-7")["turns"]
        assert turns == [turn.as_json() for turn in clinic.forked[7].turns]
    assert server.process.returncode == 0
    assert "Traceback" not in server.output()
