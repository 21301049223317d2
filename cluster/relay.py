"""Weights between machines: the learner adds them to a Redis stream, and each machine has a relay.

A stream's entries are numbered A-B, and Redis refuses a number that is not the highest yet. With
the stamp for that number, the newest weights win, even over a replaced learner that lives on.
"""

import ipaddress
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from pacecar.cluster import broadcast
from pacecar.cluster.broadcast import Stamp
from pacecar.cluster.link import Link, Role
from pacecar.cluster.scratch import scratch_folder
from pacecar.core.errors import InputError

_KEY_SECONDS = 20  # renewed while the learner lives, so that a killed run leaves nothing
_POLL_SECONDS = 1
_SOCKET_SECONDS = 5
_RETRY_SECONDS = 0.25


class Publisher:
    """Sends from a thread. Weights that are outdated before their turn are never sent."""

    def __init__(self, url: str, key: str) -> None:
        self._redis, self._key = _connect(url), key
        self._newest: tuple[Stamp, bytes] | None = None
        self._wanted, self._closing = threading.Event(), False
        self.trouble = ""
        self._thread = threading.Thread(target=self._keep_current, daemon=True)
        self._thread.start()

    def publish(self, stamp: Stamp, packed: bytes) -> None:
        self._newest = stamp, packed
        self._wanted.set()

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
        self._thread.join(_SOCKET_SECONDS)

    def _keep_current(self) -> None:
        sent, closing = None, False
        while not closing:
            self._wanted.wait(_RETRY_SECONDS if self.trouble else _POLL_SECONDS)
            self._wanted.clear()
            closing, newest = self._closing, self._newest
            try:
                # A Redis that has restarted has no key to renew.
                if newest and (newest is not sent or not self._renew()):
                    self._send(*newest)
                sent, self.trouble = newest, ""
            except redis.RedisError as error:
                sent, self.trouble = None, f"cannot send weights to Redis: {error}"

    def _renew(self) -> bool:
        return bool(self._redis.expire(self._key, _KEY_SECONDS))

    def _send(self, stamp: Stamp, packed: bytes) -> None:
        commands = self._redis.pipeline()
        commands.xadd(self._key, {"weights": packed}, _entry(stamp), maxlen=1, approximate=False)
        commands.expire(self._key, _KEY_SECONDS)
        try:
            commands.execute()
        except redis.ResponseError as error:
            if "equal or smaller" not in str(error):
                raise


class Relay(Role):
    """Fetches each version once for all the actors of its machine."""

    def __init__(self, link: Link) -> None:
        wiring = link.wiring
        assert wiring.redis
        self._redis, self._key, self._path = _connect(wiring.redis), wiring.name, wiring.weights
        self._stack = ExitStack()
        self._stack.enter_context(scratch_folder(self._path.parent))

    def turn(self) -> bool:
        # The janitor of the relay before this one may remove the file, so that is what to ask.
        held = _entry(broadcast.stamp_of(self._path))
        try:
            streams: Any = self._redis.xread({self._key: held}, block=1000 * _POLL_SECONDS)
        except redis.RedisError as error:
            self.trouble = f"cannot fetch weights from Redis: {error}"
            time.sleep(_RETRY_SECONDS)
            return True
        self.trouble = ""
        for _, [(entry, fields)] in streams:
            with suppress(FileNotFoundError):
                self._path.parent.mkdir(mode=0o700, exist_ok=True)
                stamp = Stamp(*map(int, entry.split(b"-")))
                broadcast.publish(self._path, stamp, fields[b"weights"])
        return True

    def close(self) -> None:
        self._stack.close()


def checked_url(url: str) -> str:
    """The URL of a Redis that answers, with the password from its file if one is named."""
    try:
        parts = urlsplit(url if "://" in url else f"redis://{url}")
        if (file := os.environ.get("PACECAR_REDIS_PASSWORD_FILE")) and not parts.password:
            password = quote(Path(file).expanduser().read_text().strip(), safe="")
            server = parts.netloc.rpartition("@")[2]
            parts = parts._replace(netloc=f"{parts.username or ''}:{password}@{server}")
        with _connect(parts.geturl()) as client:
            client.ping()
    except redis.AuthenticationError as error:
        hint = "put it in a file, and name that in PACECAR_REDIS_PASSWORD_FILE"
        raise InputError(f"Redis wants another password; {hint}") from error
    except (redis.RedisError, OSError) as error:
        raise InputError(f"cannot use Redis: {error}") from error
    except (ValueError, TypeError):  # its message may quote part of a password
        raise InputError("--redis takes a URL such as redis://HOST:6379") from None
    return parts.geturl()


def require_shared(url: str) -> None:
    host = urlsplit(url).hostname
    if not host or ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback:
        raise InputError(f"other machines cannot reach a Redis at {host}; give its network address")


def forget(url: str, key: str) -> None:
    with suppress(redis.RedisError), _connect(url) as client:
        client.delete(key)


def _connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url,
        protocol=2,
        socket_timeout=_SOCKET_SECONDS,
        socket_connect_timeout=_SOCKET_SECONDS,
        socket_read_size=2**20,
        retry=Retry(NoBackoff(), 0),
    )


def _entry(stamp: Stamp) -> str:
    return f"{stamp.term}-{max(0, stamp.version)}"
