"""The hosts that other tests run on are really apart."""

import sys

import pytest
from helpers import eventually
from hosts import Network, needs

pytestmark = [pytest.mark.system, needs()]


def test_hosts_share_a_switch_and_nothing_else():
    with Network() as network:
        first, second = network.add("first"), network.add("second")
        server = second.start(sys.executable, "-m", "http.server", 8000)

        def answers():
            call = "import socket; socket.create_connection(('second', 8000), timeout=1)"
            return first.run(sys.executable, "-c", call, check=False).returncode == 0

        eventually(answers, seconds=30)
        second.cut()
        assert not answers()
        second.heal()
        eventually(answers, seconds=30)

        files = ["note", "/tmp/note", "/dev/shm/note", "/etc/note"]
        first.run("touch", *files)
        assert all(first.path(file).exists() and not second.path(file).exists() for file in files)
        assert "default" not in first.run("ip", "route").stdout
        assert not first.processes()
        assert list(second.processes()) == server.children()
    assert server.wait(10) != 0
