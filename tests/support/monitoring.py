"""Real Prometheus and Alertmanager with the rules in deploy/, and a webhook that listens to them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support.processes import HTTP, ROOT, Process, free_port, program

RULES = ROOT / "deploy/prometheus/rules.yml"


class _Monitor(Process):
    def is_ready(self):
        return HTTP.get(f"{self.url}/-/ready").is_success


class Prometheus(_Monitor):
    def __init__(self, folder, targets, alertmanager=None):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "offscript", "static_configs": _static(targets)}],
        }
        if alertmanager is not None:
            config["alerting"] = {"alertmanagers": [{"static_configs": _static([alertmanager])}]}
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        port = free_port()
        command = [
            program("prometheus", package="prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/prometheus",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        super().__init__(command, folder / "prometheus.log", port)

    def query(self, expression):
        answer = HTTP.get(f"{self.url}/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]


class Alertmanager(_Monitor):
    """With one of the examples in deploy/, pointed at `url` and made less patient."""

    def __init__(self, folder, url, example="webhook"):
        (folder / "slack-webhook-url").write_text(url)
        text = (ROOT / f"deploy/alertmanager/{example}.yml").read_text(encoding="utf-8")
        config = yaml.safe_load(
            text.replace("https://hooks.example.com/offscript", url).replace("/etc/alertmanager", str(folder))
        )
        config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
        port = free_port()
        command = [
            program("prometheus-alertmanager", "alertmanager", package="prometheus-alertmanager"),
            f"--config.file={folder}/alertmanager.yml",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]
        super().__init__(command, folder / "alertmanager.log", port)


@contextmanager
def webhook():
    """Its URL, and the list of alerts, or of Slack attachments, that it has been sent."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            alerts.extend(body.get("alerts") or body["attachments"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", alerts
        finally:
            server.shutdown()


def _static(processes):
    return [{"targets": [f"127.0.0.1:{process.port}" for process in processes]}]
