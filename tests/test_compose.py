"""docker-compose.yml, as Compose reads it, and its services run on hosts in place of containers."""

import json
import os
import shutil
import subprocess
import tomllib
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

import psutil
import pytest
from dashboards import Prometheus
from helpers import eventually
from hosts import CHECKOUT, Network, needs

import pacecar

GPU = ["docker-compose.yml"]
CPU = [*GPU, "deploy/compose/cpu.yml"]
USER = 1000  # the image's

# What other people's images run before a service's command. Grafana has no package to stand in.
ENTRYPOINTS = {"prometheus": ["prometheus"]}

COMPOSE = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]

pytestmark = pytest.mark.skipif(
    subprocess.run(["env", *COMPOSE, "version"], capture_output=True).returncode != 0,
    reason="needs Docker Compose, though no engine",
)


def services(files, **variables):
    words = [*COMPOSE, *(f"--file={each}" for each in files), "config", "--format=json"]
    text = subprocess.check_output(words, cwd=CHECKOUT, env=os.environ | variables, text=True)
    return json.loads(text.replace("$$", "$"))["services"]


@pytest.mark.parametrize(("files", "device"), [(GPU, "cuda"), (CPU, "cpu")])
def test_compose_accepts_the_files_and_they_keep_their_promises(files, device):
    found = services(files)
    assert found["train"]["environment"]["DEVICE"] == device
    assert ("nvidia" in json.dumps(found)) == (device == "cuda")
    for name, service in found.items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert "healthcheck" in service or name == "secrets"
        if service["image"] == "pacecar":
            assert service["pull_policy"] in ("build", "never")
        else:
            assert service["image"].partition(":")[2].count(".") == 2


def test_the_image_gets_every_package():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    lines = (CHECKOUT / ".dockerignore").read_text().splitlines()
    assert all(
        f"!{each}" in lines for each in project["tool"]["setuptools"]["package-dir"].values()
    )


class Container:
    """A service's own command, environment, volumes and health check, without root."""

    def __init__(self, network, name, service):
        self._name, self._service = name, service
        volumes = [f"{CHECKOUT}:/opt/pacecar:ro"]
        for volume in service.get("volumes", []):
            source = Path("volumes", volume["source"]).absolute()
            if not source.exists():
                source.mkdir(parents=True)
                os.chown(source, USER, USER)
            volumes.append(
                f"{source}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}"
            )
        self.host = network.add(name, volumes)
        self.host.append("ray_bootstrap_config.yaml", "{}")
        os.chown(self.host.path("."), USER, USER)
        self._as_user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]

    def start(self):
        service, log = self._service, Path(f"{self._name}.log")
        words = (service["entrypoint"] or ENTRYPOINTS.get(self._name, [])) + service["command"]
        with log.open("a") as file:
            options = {"env": service.get("environment"), "stdout": file, "stderr": file}
            self.process = self.host.start(*self._as_user, *words, **options)

    def ready(self):
        """Whether the services that depend on it may start."""
        if "healthcheck" not in self._service:
            return self.process.wait(30) == 0
        assert self.process.poll() is None, Path(f"{self._name}.log").read_text()
        kind, *words = self._service["healthcheck"]["test"]
        words = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        return self.host.run(*self._as_user, *words, check=False).returncode == 0

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            for command in self.process.children():
                command.terminate()
        return self.process.wait(60)


class Project:
    """What `docker compose up` and `down` do, one container at a time."""

    def __init__(self, network, found):
        self._network, self._services = network, found
        self.containers = {}

    def up(self):
        needed = {name: each.get("depends_on", {}) for name, each in self._services.items()}
        self._order = list(TopologicalSorter(needed).static_order())
        for name in self._order:
            for copy in range(self._services[name].get("deploy", {}).get("replicas", 1)):
                self.add(name, copy)

    def add(self, name, copy):
        label = f"{name}-{copy}" if copy else name
        container = Container(self._network, label, self._services[name])
        self.containers[name, copy] = container
        container.start()
        eventually(container.ready)

    def down(self):
        """Returns the exit status of each service's last container."""
        keys = sorted(self.containers, key=lambda key: -self._order.index(key[0]))
        return {name: self.containers[name, copy].stop() for name, copy in keys}


@pytest.mark.system
@pytest.mark.timeout(600)
@needs("setpriv", "wget", "redis-server", "prometheus")
def test_the_services_train_on_enduro_and_scale_and_down_saves_and_up_resumes():
    found = services(CPU, PACECAR_ACTORS_EACH="1")
    del found["grafana"]
    run = pacecar.Run("volumes/runs/enduro")

    def working(role):
        return sum(each["name"].startswith(role) for each in run.summary["processes"])

    with Network() as network:
        project = Project(network, found)
        project.up()
        eventually(lambda: run.has_begun and run.summary["updates"])
        assert (run.summary["env"], working("actor")) == ("ALE/Enduro-v5", 2)
        project.add("actor", copy=2)
        eventually(lambda: working("actor") == 3)

        lines = []
        for (name, _), container in project.containers.items():
            lines += (own := container.host.processes().values())
            roles = {line[5:-5].lower() for line in own if line.endswith(".play")} - {"relay"}
            assert roles == {name} & {"actor", "learner", "shard"}

        monitor = project.containers["prometheus", 0].host
        prometheus = Prometheus(lambda url: monitor.run("wget", "-qO-", url, check=False).stdout)
        eventually(lambda: prometheus.query("pacecar_updates_total > 0"))
        assert "NOAUTH" in monitor.run("redis-cli", "-h", "redis", "ping").stdout
        assert project.down()["train"] == 130

    before = run.summary
    assert before["state"] == "interrupted"
    assert run.checkpoints.load().manifest.steps_learned == before["steps_learned"]
    secrets = {file.read_text() for file in Path("volumes").glob("*-secret/secret")}
    files = [*Path().glob("*.log"), *run.path.rglob("*")]
    seen = [*lines, *(file.read_text(errors="replace") for file in files if file.is_file())]
    assert len(secrets) == 3
    assert not [text for text in seen for secret in secrets if secret in text]

    found["actor"]["deploy"]["replicas"] = 1
    with Network() as network:
        Project(network, found).up()
        eventually(lambda: run.summary["updates"] > before["updates"])
    assert "resumed" in (run.path / "events.jsonl").read_text()
    assert secrets == {file.read_text() for file in Path("volumes").glob("*-secret/secret")}
