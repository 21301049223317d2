"""A real Ray cluster and a real Redis, on hosts made of namespaces."""

import json
import subprocess

from helpers import eventually

import pacecar

_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "open sesame"}


class Cluster:
    """Its head runs the command and Redis, and no role."""

    def __init__(self, network):
        self._network = network
        self.head = self._boot("head", "driver", 0, "--head", "--include-dashboard=false")
        self.head.append("password", "sesame\n")
        self.head.environment |= {
            "PACECAR_REDIS": f"redis://{self.head.address}",
            "PACECAR_REDIS_PASSWORD_FILE": "password",
        }
        self.start_redis()
        self.run = pacecar.Run(self.head.path("run"))

    def join(self, name, role=None, cores=1):
        return self._boot(name, role, cores, f"--address={self.head.address}:6380")

    def start_redis(self):
        words = ["--bind", self.head.address, "--requirepass", "sesame", "--save", ""]
        self._redis = self.head.start("redis-server", *words, stdout=subprocess.DEVNULL)

    def kill_redis(self):
        self._redis.children()[0].kill()
        self._redis.wait()

    def train(self, *words):
        with self.head.path("log").open("w") as log:
            words = ["pacecar", "train", *words, "--address", "auto", "--out", "run"]
            self.command = self.head.start(*words, stdout=log, stderr=log)

    @property
    def log(self):
        return self.head.path("log").read_text()

    def summary(self):
        assert self.command.poll() is None, self.log
        return self.run.summary if self.run.has_begun else {"processes": [], "steps_learned": 0}

    def await_learning(self):
        """Until steps are learned between two summaries that are both written from now on."""
        now = self.summary().get("seconds")
        eventually(lambda: self.summary().get("seconds") != now)
        learned = self.summary()["steps_learned"]
        eventually(lambda: self.summary()["steps_learned"] > learned)

    def roles_on(self, host):
        there = (each for each in self.summary()["processes"] if each["host"] == host.address)
        return sorted(each["name"].split()[0] for each in there)

    def host_at(self, address):
        return next(host for host in self._network.hosts if host.address == address)

    def _boot(self, name, role, cores, *words):
        host = self._network.add(name)
        host.environment |= _RAY
        labels = [f"--labels={json.dumps({'pacecar/role': role})}"] if role else []
        sizes = [f"--num-cpus={cores}", "--object-store-memory=80000000", "--memory=4000000000"]
        port = ["--port=6380"] * ("--head" in words)
        host.run(
            "ray", "start", f"--node-ip-address={host.address}", *words, *port, *sizes, *labels
        )
        return host
