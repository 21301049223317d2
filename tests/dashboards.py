"""Asks a real Prometheus what the shipped dashboard and alerts would ask it."""

import json
import math
import urllib.parse

from hosts import CHECKOUT

DASHBOARD = CHECKOUT / "deploy/grafana/dashboards/pacecar.json"


def queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


class Prometheus:
    def __init__(self, fetch, address="127.0.0.1:9090"):
        """`fetch` gives the body at a URL, or nothing if no server answers."""
        self._fetch, self._address = fetch, address

    def query(self, text):
        """The series that have a finite value now."""
        text = text.replace("$__rate_interval", "20s")  # Grafana's least: four scrapes
        reply = self._get(f"query?query={urllib.parse.quote(text)}").get("result", [])
        return [each["metric"] for each in reply if math.isfinite(float(each["value"][1]))]

    def unanswered(self, runs=1):
        """The dashboard's queries that have no data for one of the runs being scraped."""
        answers = {text: {each["instance"] for each in self.query(text)} for text in queries()}
        return [text for text, instances in answers.items() if len(instances) < runs]

    def rules(self):
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]

    def _get(self, path):
        body = self._fetch(f"http://{self._address}/api/v1/{path}")
        return json.loads(body).get("data", {}) if body.startswith("{") else {}
