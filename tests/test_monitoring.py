"""The shipped Prometheus files and dashboard, against Prometheus itself and Grafana's SDK."""

import json
import re
import runpy
import shutil
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from dashboards import DASHBOARD, Prometheus, queries
from helpers import ALGORITHMS, PACECAR, eventually, free_port
from hosts import CHECKOUT
from ruamel.yaml import YAML

CONFIGS = CHECKOUT / "deploy/prometheus"
ALERTS = YAML(typ="safe").load(CONFIGS / "alerts.yml")["groups"][0]["rules"]

needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")


def fetch(url):
    with suppress(OSError), urllib.request.urlopen(url) as reply:
        return reply.read().decode()
    return ""


@needs_prometheus
def test_promtool_accepts_the_files_and_the_alerts_pass_their_tests():
    for words in (
        ["check", "config", CONFIGS / "prometheus.yml", CONFIGS / "compose.yml"],
        ["test", "rules", CHECKOUT / "tests/alerts.yml"],
    ):
        subprocess.run(["promtool", *words], check=True)


def test_every_alert_is_tested_and_documented():
    names = {rule["alert"] for rule in ALERTS}
    assert names == set(
        re.findall(r"alertname: (\w+)", (CHECKOUT / "tests/alerts.yml").read_text())
    )
    manual = (CHECKOUT / "docs/dashboard.md").read_text()
    assert names == set(re.findall(r"^\| `([A-Z]\w+)`", manual, re.M))


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # which Grafana 12 has as a preview
def test_the_dashboard_is_what_the_sdk_builds_and_hides_no_missing_series():
    build = runpy.run_path(str(CHECKOUT / "deploy/grafana/dashboard.py"))["build"]
    assert DASHBOARD.read_text() == build(), "run deploy/grafana/dashboard.py"
    assert not [text for text in queries() if re.search(r"\b(or|vector|absent\w*)\b", text)]

    (source,) = YAML().load(CHECKOUT / "deploy/grafana/datasources/prometheus.yml")["datasources"]
    panels = [each for each in json.loads(build())["panels"] if each["type"] != "row"]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}


@needs_prometheus
def test_every_query_has_data_for_every_algorithm():
    ports = {name: free_port() for name in ALGORITHMS}
    targets = json.dumps([f"127.0.0.1:{port}" for port in ports.values()])
    shipped = (CONFIGS / "prometheus.yml").read_text()
    Path("prometheus.yml").write_text(shipped.replace('["127.0.0.1:9464"]', targets))
    shutil.copy(CONFIGS / "alerts.yml", ".")
    web = f"127.0.0.1:{free_port()}"

    commands = [["prometheus", "--config.file=prometheus.yml", f"--web.listen-address={web}"]]
    for name, port in ports.items():
        env = "Pendulum-v1" if name == "dpg" else "CartPole-v1"
        options = f"--env {env} --steps 1B --serial --actors 1 --metrics-port {port} --out {name}"
        commands.append([*PACECAR, "train", name, *options.split()])

    with ExitStack() as stack:
        for words in commands:
            stack.callback(stack.enter_context(subprocess.Popen(words)).kill)
        prometheus = Prometheus(fetch, web)
        with suppress(AssertionError):  # the next line says which
            eventually(lambda: not prometheus.unanswered(len(ports)))
        assert prometheus.unanswered(len(ports)) == []

        # The alerts' unit tests invent their series, so see that real runs have them.
        for rule in ALERTS:
            for series in re.findall(r"pacecar_\w+(?:\{.*?\})?", rule["expr"]):
                assert len({each["instance"] for each in prometheus.query(series)}) == len(ports)
