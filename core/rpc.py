"""gRPC servers and channels that ignore proxies, notice a silent peer and require a token."""

import hmac
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from pacecar.core.access import SERVER_NAME, TOKEN_KEY, Access

# Children here only fork to exec (Ray's daemons, an environment's simulator). gRPC's handlers for
# forking print to the terminal and can abort the child.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

LOOPBACK = "127.0.0.1"
MAX_MESSAGE_BYTES = 2**30

_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
]
_SERVER_OPTIONS = [*_OPTIONS, ("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0)]
# A call to a frozen or unreachable server fails within ten seconds, however long it may wait.
_CLIENT_OPTIONS = [
    *_OPTIONS,
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 8000),
    ("grpc.http2.ping_timeout_ms", 8000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # despite the name: how long connecting may take
]
_MAX_CALLS = 4096  # a waiting call holds a thread, and threads start only when needed


class Server:
    """Serves until it is closed. `register` is a generated `add_…Servicer_to_server`."""

    def __init__(
        self,
        register: Callable[[Any, Any], None],
        servicer: object,
        access: Access,
        host: str = LOOPBACK,
        port: int = 0,
    ) -> None:
        self._pool = ThreadPoolExecutor(_MAX_CALLS)
        gate = _Gate(access.token)
        self._server = grpc.server(self._pool, interceptors=[gate], options=_SERVER_OPTIONS)
        register(servicer, self._server)
        if access.certificate:
            identity = grpc.ssl_server_credentials([(access.key, access.certificate)])
            port = self._server.add_secure_port(f"{host}:{port}", identity)
        else:
            port = self._server.add_insecure_port(f"{host}:{port}")
        self.address = f"{host}:{port}"
        self._server.start()

    def wait(self) -> None:
        self._server.wait_for_termination()

    def close(self) -> None:
        self._server.stop(grace=None).wait()
        self._pool.shutdown()


def connect(address: str, access: Access) -> grpc.Channel:
    if not access.certificate:
        return grpc.insecure_channel(address, _CLIENT_OPTIONS)
    options = [*_CLIENT_OPTIONS, ("grpc.ssl_target_name_override", SERVER_NAME)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(access.certificate), options)


def is_unreachable(error: grpc.RpcError) -> bool:
    return error.code() == grpc.StatusCode.UNAVAILABLE


def wait_for(
    ready: Callable[[], object], changed: threading.Condition, context: grpc.ServicerContext
) -> None:
    """With `changed` held, wait until `ready()`. A call whose client has left ends here."""

    def wake() -> None:  # gRPC calls this at the end of every call, not only of abandoned ones
        with changed:
            if waiting:
                changed.notify_all()

    if waiting := not ready():
        context.add_callback(wake)
        changed.wait_for(lambda: ready() or not context.is_active())
        waiting = False
    if not context.is_active():
        context.abort(grpc.StatusCode.CANCELLED, "the client has left")


class _Gate(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def intercept_service(self, continuation: Callable[[Any], Any], call: Any) -> Any:
        offered = dict(call.invocation_metadata).get(TOKEN_KEY, "")
        if hmac.compare_digest(offered.encode(), self._token):
            return continuation(call)
        return grpc.stream_unary_rpc_method_handler(_refuse)  # a stream: its body goes unread


def _refuse(requests: object, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, f"missing or wrong {TOKEN_KEY}")
