"""The shipped `ray up` files: the SSH one on real hosts, and the AWS one offline."""

import json
import shutil
import sys
import tomllib
from contextlib import suppress

import pytest
from dashboards import Prometheus
from helpers import eventually
from hosts import CHECKOUT, HOME, Network, needs
from ruamel.yaml import YAML

import pacecar

FILES = CHECKOUT / "deploy/ray"


def shipped(name):
    return YAML(typ="safe").load(FILES / f"{name}.yaml")


@pytest.mark.parametrize("name", ["ssh", "aws"])
def test_ray_accepts_the_file_and_it_ships_every_package(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(shipped(name))
    validate_config(config)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    mounted = set(config["file_mounts"].values())
    assert mounted >= set(project["tool"]["setuptools"]["package-dir"].values())
    assert all((CHECKOUT / each).exists() for each in mounted)


def test_the_aws_machines_fit_ec2s_api():
    """Ray passes `node_config` on unchecked."""
    import botocore.session
    from botocore.validate import validate_parameters

    ec2 = botocore.session.get_session().get_service_model("ec2")
    for kind in shipped("aws")["available_node_types"].values():
        request = kind["node_config"] | {"MinCount": 1, "MaxCount": 1}
        validate_parameters(request, ec2.operation_model("RunInstances").input_shape)
        assert request["InstanceType"] in ec2.shape_for("InstanceType").enum


class Cluster:
    """Hosts with sshd and an ordinary user, and the shipped file, filled in on the laptop."""

    def __init__(self, laptop, *names):
        self._laptop, self._file = laptop, f"{HOME}/{names[0]}.yaml"
        self.hosts = [self._server(name) for name in names]
        self.head, *workers = self.hosts
        self.output = ""
        text = (FILES / "ssh.yaml").read_text()
        for blank, value in {
            "HEAD_ADDRESS": self.head.address,
            "WORKER_ADDRESSES": ", ".join(each.address for each in workers),
            "SSH_USER": "pilot",
            "SSH_KEY": f"{HOME}/key",
        }.items():
            text = text.replace(blank, value)
        laptop.path(self._file).write_text(text)

    def ray(self, command, *words):
        ray = [sys.executable, "-m", "ray.scripts.scripts"]
        self.output += self._laptop.run(*ray, command, self._file, *words, cwd=CHECKOUT).stdout

    def up(self):
        def joined(host):
            return any("ray::DashboardAgent" in line for line in host.processes().values())

        self.ray("up", "--yes")
        eventually(lambda: all(map(joined, self.hosts)))

    def leftovers(self):
        lines = [line for host in self.hosts for line in host.processes().values()]
        files = [file for host in self.hosts for file in host.path("/dev/shm").iterdir()]
        return [line for line in lines if "[listener]" not in line] + files

    def _server(self, name):
        host = self._laptop.network.add(name)
        host.run("useradd", "--password=*", "--shell=/bin/bash", f"--home={HOME}", "pilot")
        host.append(".ssh/authorized_keys", self._laptop.path("key.pub").read_text())
        lend_dependencies(host)
        host.run("chown", "-R", "pilot", HOME)
        host.path("/run/sshd").mkdir()
        make_key(host, "/run/key")
        host.run(shutil.which("sshd"), "-f", "/dev/null", "-h", "/run/key")
        return host


def make_key(host, path):
    host.run("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", path)


def lend_dependencies(host):
    """No package index is in reach, so pip finds all but pacecar itself already installed."""
    venv = f"{HOME}/.pacecar/venv"
    host.run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = host.path(venv).glob("lib/*/site-packages")
    lent = [each for each in sys.path if each.endswith("-packages")]
    (packages / "lent.pth").write_text("\n".join(lent))
    for name, module in {"pip": "pip._internal.cli.main", "ray": "ray.scripts.scripts"}.items():
        script = host.path(f"{venv}/bin/{name}")
        script.write_text(f"#!{venv}/bin/python\nfrom {module} import main\nexit(main())\n")
        script.chmod(0o755)
    host.append(f"{venv}/pip.conf", "[install]\nno-index = true\nno-build-isolation = false\n")


def assert_closed(host, stranger):
    """Redis wants its password, and no port gives a web page to one who has no token."""
    for line in host.run("ss", "-Hltn").stdout.splitlines():
        port = line.split()[3].rpartition(":")[2]
        ask = ["curl", "--fail", "--max-time", 2, f"http://{host.address}:{port}/metrics"]
        assert stranger.run(*ask, check=False).returncode, line
    assert "NOAUTH" in stranger.run("redis-cli", "-h", host.address, "-p", 6381, "ping").stdout


@pytest.mark.system
@pytest.mark.timeout(600)
@needs("sshd", "ssh", "rsync", "curl", "pgrep", "redis-server", "prometheus")
def test_ray_up_trains_on_three_hosts_and_the_run_resumes_on_a_new_cluster():
    with Network() as network:
        laptop = network.add("laptop")
        make_key(laptop, "key")
        cluster = Cluster(laptop, "head", "second", "third")
        cluster.up()
        head, run = cluster.head, pacecar.Run(cluster.head.path("runs/first"))

        train = "pacecar train acer --env CartPole-v1 --steps 1B --actors 3 --set tls=true"
        options = "--address auto --metrics-port 9464 --out ~/runs/first"
        cluster.ray("exec", f"ray job submit --no-wait --submission-id first -- {train} {options}")

        prometheus = Prometheus(lambda url: head.run("curl", "-s", url, check=False).stdout)
        with suppress(AssertionError):  # the next line says which
            eventually(lambda: not prometheus.unanswered())
        assert prometheus.unanswered() == []
        assert {rule["health"] for rule in prometheus.rules()} == {"ok"}

        # Each host plays, and takes its weights from Redis.
        password = head.path(".pacecar/secrets/redis/secret").read_text()
        ask = ["redis-cli", "-h", head.address, "-p", 6381, "client", "list"]
        clients = laptop.run(*ask, env={"REDISCLI_AUTH": password}).stdout.splitlines()
        for host in cluster.hosts:
            assert "ray::Actor.play" in host.processes().values()
            assert any(f" addr={host.address}:" in c and " cmd=xread " in c for c in clients)
        assert_closed(head, stranger=laptop)
        seen = [line for host in cluster.hosts for line in host.processes().values()]

        cluster.ray("exec", "ray job stop first")
        assert run.summary["state"] == "interrupted"
        cluster.ray("rsync-down", "runs/first", f"{HOME}/runs/")
        cluster.ray("down", "--yes")

        home = pacecar.Run(laptop.path("runs/first"))
        before = home.summary
        assert home.checkpoints.load().manifest.steps_learned == before["steps_learned"] > 0
        assert before["restarts"] == {}

        logs = [host.path("/tmp/ray").glob("session_2*/logs/**/*") for host in cluster.hosts]
        for files in (home.path.rglob("*"), head.path(".pacecar/logs").iterdir(), *logs):
            seen += [file.read_text(errors="replace") for file in files if file.is_file()]
        secrets = [laptop.path(".ray/auth_token"), *head.path(".pacecar/secrets").glob("*/secret")]
        assert len({file.read_text() for file in secrets}) == 3
        for file in secrets:
            assert not [text for text in (*seen, cluster.output) if file.read_text() in text], file

        later = Cluster(laptop, "new-head", "new-worker")
        later.up()
        later.ray("rsync-up", f"{HOME}/runs/first", "runs/")
        total = before["steps"] + 2000
        resume = f"pacecar resume ~/runs/first --steps {total} --address auto"
        later.ray("exec", f"ray job submit -- {resume}")
        after = json.loads(later.head.path("runs/first/summary.json").read_text())
        assert (after["state"], after["hardware"]["machines"]) == ("finished", 2)
        assert after["steps"] >= total
        assert after["updates"] > before["updates"]
        assert after["ledger"]["replay"]["stored"] > after["steps"] - before["steps"]

        with suppress(AssertionError):  # workers wait a minute for their head to come back
            eventually(lambda: not cluster.leftovers())
        assert cluster.leftovers() == []
