"""Linux hosts on a private switch, made of namespaces. Nothing on it has a route out.

    with Network() as network:
        first, second = network.add("first"), network.add("second")
        first.run("ip", "route", "get", second.address)
        second.cut()

A host has its own processes, name, /tmp and /dev/shm, and its own copy of this machine's disk, of
which it shares only the checkout and Python, read-only. Hosts end when this process does.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
HOME = "/home/pilot"

# $1 is the host's name, $2 its address, and each of the rest is SOURCE:TARGET:ro or :rw.
_BOOT = f"""
mount -t tmpfs disk /mnt
mkdir /mnt/changes /mnt/work /mnt/root
mount -t overlay -o lowerdir=/,upperdir=/mnt/changes,workdir=/mnt/work disk /mnt/root
cd /mnt/root
mount -t proc proc proc
mount --rbind /sys sys
mount --rbind /dev dev
for folder in tmp run dev/shm; do mount -t tmpfs "$folder" "$folder"; done
for shared in "${{@:3}}"; do
  IFS=: read -r source target mode <<<"$shared"
  mkdir -p ".$target"
  mount --bind -o "$mode" "$source" ".$target"
  while target=$(dirname "$target"); [ "$target" != / ]; do chmod -f o+x ".$target" || true; done
done
mkdir -p .{HOME}
rm -f etc/resolv.conf
printf '127.0.0.1 localhost\\n%s %s\\n' "$2" "$1" >etc/hosts
hostname "$1"
pivot_root . mnt
umount --lazy /mnt
"""


def needs(*programs):
    """A mark that skips a test where hosts cannot be made, or one of `programs` is missing."""
    missing = [each for each in ("ip", "unshare", "nsenter", *programs) if not shutil.which(each)]
    missing += ["root"] * (os.geteuid() != 0)
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.hosts = []
        self._switch = self._hold(["--net"], "ip link add switch up type bridge")

    def add(self, name, volumes=()):
        """A new host, which reaches every other by address or by name.

        `volumes` are further folders to share with it, each written SOURCE:TARGET:ro or :rw.
        """
        number = len(self.hosts) + 1
        address = f"10.77.0.{number}"
        python = {sys.prefix, sys.base_prefix, *(p for p in sys.path if p.endswith("-packages"))}
        folders = sorted(each for each in {str(CHECKOUT), *python} if Path(each).is_dir())
        shared = [*(f"{each}:{each}:ro" for each in folders), *volumes]
        kinds = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
        holder = self._hold(kinds, _BOOT, name, address, *shared)
        host = Host(self, name, address, f"port{number}", holder.children()[0])

        self.ip(f"link add {host.port} up master switch type veth peer eth0 netns {host.init.pid}")
        for change in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            host.run("ip", *change.split())
        for other in self.hosts:
            other.append("/etc/hosts", f"{address} {name}\n")
            host.append("/etc/hosts", f"{other.address} {other.name}\n")
        self.hosts.append(host)
        return host

    def ip(self, words):
        enter = ["nsenter", "--net", f"--target={self._switch.pid}"]
        subprocess.run([*enter, "ip", *words.split()], check=True)

    def _hold(self, kinds, script, *arguments):
        """New namespaces, set up by `script`. They last until the holder's input closes."""
        words = ["unshare", *kinds, "bash", "-ec", f"{script}\necho up\ncat\nexit", "init"]
        holder = psutil.Popen([*words, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.enter_context(holder)
        assert holder.stdout.readline() == b"up\n", "cannot make namespaces"
        return holder


class Host:
    def __init__(self, network, name, address, port, init):
        self.network, self.name, self.address = network, name, address
        self.port, self.init = port, init
        self.environment = {
            "HOME": HOME,
            "LANG": "C.UTF-8",
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONPATH": str(CHECKOUT / "tests"),
        }

    def path(self, path):
        """A file of the host, as this process reaches it. Relative paths start from its home."""
        return Path(f"/proc/{self.init.pid}/root") / Path(HOME, path).relative_to("/")

    def append(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        with self.path(path).open("a") as file:
            file.write(text)

    def start(self, *words, env=None, cwd=HOME, **options):
        """Popen on the host. The command is the result's only child: send signals to that."""
        enter = ["nsenter", f"--target={self.init.pid}", "-n", "-m", "-u", "-i", "-p"]
        words = [*enter, "env", f"--chdir={cwd}", *map(str, words)]
        defaults = {"stdin": subprocess.DEVNULL, "text": True}
        return psutil.Popen(words, env=self.environment | (env or {}), **defaults | options)

    def run(self, *words, check=True, timeout=240, **options):
        """Run a command to its end. The result's `stdout` has both streams."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.start("timeout", "--verbose", "-k5", timeout, *words, **streams | options)
        output, _ = process.communicate()
        assert not (check and process.returncode), f"{words} failed on {self.name}:\n{output}"
        return subprocess.CompletedProcess(words, process.returncode, output)

    def processes(self):
        """The command line of each of the host's living processes, by process."""
        own, found = _namespace(self.init), {}
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if process != self.init and _namespace(process) == own:
                    found[process] = " ".join(process.cmdline()).strip()
        return {process: line for process, line in found.items() if line not in ("", "cat")}

    def cut(self):
        """Drop every packet to and from the host. Neither end is told."""
        self.network.ip(f"link set {self.port} nomaster")

    def heal(self):
        self.network.ip(f"link set {self.port} master switch")

    def power_off(self):
        """Vanish as a reclaimed spot machine does, without closing a connection."""
        self.cut()
        self.init.kill()


def _namespace(process):
    return Path(f"/proc/{process.pid}/ns/pid").readlink()
