"""Prometheus and Alertmanager with the shipped configuration, sped up, delivering to a webhook."""

import json
import re
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from tests.metrics.servers import ROOT, eventually, free_address, get, server


class Stack:
    def __init__(self, prometheus, delivered):
        self._api = f"http://{prometheus}/api/v1"
        self._delivered = delivered

    def ask(self, path, **parameters):
        return json.loads(get(f"{self._api}/{path}?{urlencode(parameters)}"))["data"]

    def query(self, expression):
        """Waits for a result, since a scrape that times out on a busy machine hides its series until the next."""
        return eventually(lambda: self.ask("query", query=expression)["result"])

    def delivered(self, pipeline):
        return _of(pipeline, self._delivered)

    def advice(self, pipeline):
        """The commands that the pipeline's alerts name, less `model-floor`."""
        descriptions = (alert["annotations"]["description"] for alert in self.delivered(pipeline))
        return {command for text in descriptions for command in re.findall(r"`model-floor (.*?)`", text)}

    def expect_alerts(self, pipeline, *expected):
        """Exactly these names and severities reach the webhook for the pipeline's runs so far."""
        # Waited for by name: a rule is evaluated as of its tick, which may be before the last scrape.
        eventually(lambda: self._heard(pipeline) >= set(expected))
        self.query(f'timestamp(model_floor_runs_total{{pipeline="{pipeline}"}}) > {time.time()}')
        since = time.time()
        eventually(lambda: self._evaluated_since(since))
        assert self._heard(pipeline) | _kinds(_of(pipeline, self.ask("alerts")["alerts"])) == set(expected)

    def _heard(self, pipeline):
        return _kinds(self.delivered(pipeline))

    def _evaluated_since(self, since):
        rules = [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]
        assert [rule["lastError"] for rule in rules if rule["health"] == "err"] == []
        return all(datetime.fromisoformat(rule["lastEvaluation"]).timestamp() > since for rule in rules)


def _of(pipeline, alerts):
    return [alert for alert in alerts if alert["labels"].get("pipeline") == pipeline]


def _kinds(alerts):
    return {(alert["labels"]["alertname"], alert["labels"]["severity"]) for alert in alerts}


@contextmanager
def webhook():
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.extend(json.loads(self.rfile.read(int(self.headers["content-length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.server_port}", alerts
        finally:
            listener.shutdown()


@contextmanager
def monitoring(folder, exporters=(), pushgateways=()):
    config = shutil.copytree(ROOT / "deploy/prometheus", folder / "config")
    with ExitStack() as started:
        receiver, delivered = started.enter_context(webhook())
        for file in (config / "prometheus.yml", config / "alertmanager.yml"):
            quick = re.sub(r"(_interval|_wait): \d+s", r"\1: 500ms", file.read_text())
            file.write_text(quick.replace("127.0.0.1:5001", receiver))
        flags = [f"--config.file={config}/alertmanager.yml", f"--storage.path={folder}/alerts"]
        alertmanager = started.enter_context(server("prometheus-alertmanager", *flags, "--cluster.listen-address="))
        targets = {"alertmanagers": [alertmanager], "exporters": exporters, "pushgateways": pushgateways}
        for name, addresses in targets.items():
            (config / f"targets/{name}.yml").write_text(json.dumps([{"targets": addresses}]))
        flags = [f"--config.file={config}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
        prometheus = free_address()
        flags += [f"--web.user-assets={config}/pages", f"--web.external-url=http://{prometheus}"]
        started.enter_context(server("prometheus", *flags, "--rules.alert.resend-delay=1s", address=prometheus))
        yield Stack(prometheus, delivered)
