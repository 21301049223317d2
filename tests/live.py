"""A command that trains in the background, to be watched and harmed."""

import os
import re
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import redis
from helpers import eventually, free_port

import pacecar


class Background:
    """A command in its own process group, as in a terminal, that writes the folder `run`."""

    def __init__(self, words, **streams):
        streams = streams or {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self._home, self.run = str(Path("home").absolute()), pacecar.Run("run")
        Path("home").mkdir(exist_ok=True)
        environment = os.environ | {"HOME": self._home}
        self.process = psutil.Popen(words, env=environment, start_new_session=True, **streams)
        self.family, self.scratch = [], set()

    def summary(self):
        assert self.process.poll() is None, self.process.communicate()
        return self.run.summary if self.run.has_begun else {}

    def wait_for_updates(self):
        """Until the run has made new ones, with every process at work."""

        def updated():
            now = self.summary()
            whole = {each["name"] for each in now.get("processes", ())} >= names
            return whole and now.get("updates", 0) > before.get("updates", 0)

        before, names = self.summary(), {"actor 0", "actor 1", "shard 0", "shard 1", "learner 0"}
        eventually(updated)
        self.family += [each for each in self._started() if each not in self.family]
        for each in self.family:
            with suppress(psutil.Error):
                found = re.findall(r"(?:/tmp|/dev/shm)/pacecar-[\w-]+", " ".join(each.cmdline()))
                self.scratch |= set(map(Path, found))
        assert {path.parent.name for path in self.scratch} >= {"tmp", "shm"}

    def member(self, name):
        """The living process that has this role and rank, once there is one."""

        def find():
            for each in self.summary()["processes"]:
                with suppress(psutil.NoSuchProcess):
                    if each["name"] == name:
                        return psutil.Process(each["pid"])
            return None

        return eventually(find)

    def leftovers(self):
        alive = []
        for each in self.family:
            with suppress(psutil.NoSuchProcess):
                alive += [each] * (each.is_running() and each.status() != "zombie")
        return alive + [path for path in self.scratch if path.exists()]

    def close(self):
        for each in {*self._started(), *self.family}:
            with suppress(psutil.Error):  # the janitors end by themselves
                if "scratch.py" not in " ".join(each.cmdline()):
                    each.kill()

    def _started(self):
        """Janitors are no one's children, and Ray's workers hide their environment."""
        found = [self.process]
        with suppress(psutil.NoSuchProcess):
            found += self.process.children(recursive=True)
        for each in psutil.process_iter(["environ"]):
            if (each.info["environ"] or {}).get("HOME") == self._home:
                found.append(each)
        return list(dict.fromkeys(found))


@contextmanager
def background(words, **streams):
    with closing(Background(words, **streams)) as started:
        started.wait_for_updates()
        yield started


class RedisServer:
    def __init__(self, password="sesame"):
        port = free_port()
        self.url = f"redis://:{password}@127.0.0.1:{port}"
        self.client = redis.Redis(port=port, password=password)
        self._words = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self._words += ["--requirepass", password]
        self.start()

    def start(self):
        def answers():
            with suppress(redis.ConnectionError):
                return self.client.ping()

        self._process = subprocess.Popen(self._words, stdout=subprocess.DEVNULL)
        eventually(answers)

    def close(self):
        self._process.kill()
        self._process.wait()
