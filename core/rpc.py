"""gRPC servers and channels that stay on loopback, ignore proxies and require the run's token."""

import hmac
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

# Children here only fork to exec (Ray's daemons, an environment's simulator). gRPC's handlers for
# forking print to the terminal and can abort the child.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

MAX_MESSAGE_BYTES = 2**30

_TOKEN_KEY = "pacecar-token"
_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),
    ("grpc.enable_http_proxy", 0),
]
_MAX_CALLS = 2048  # a waiting call holds a thread, and threads start only when needed

Metadata = tuple[tuple[str, str], ...]


class Server:
    """Serves until it is closed. `register` is a generated `add_…Servicer_to_server`."""

    def __init__(
        self, register: Callable[[Any, Any], None], servicer: object, token: str, port: int = 0
    ) -> None:
        self._pool = ThreadPoolExecutor(_MAX_CALLS)
        self._server = grpc.server(self._pool, interceptors=[_Gate(token)], options=_OPTIONS)
        register(servicer, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port(f'127.0.0.1:{port}')}"
        self._server.start()

    def wait(self) -> None:
        self._server.wait_for_termination()

    def close(self) -> None:
        self._server.stop(grace=None).wait()
        self._pool.shutdown()


def connect(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, _OPTIONS)


def credentials(token: str) -> Metadata:
    """The metadata that each call must carry."""
    return ((_TOKEN_KEY, token),)


def wait_for(
    ready: Callable[[], object], changed: threading.Condition, context: grpc.ServicerContext
) -> None:
    """With `changed` held, wait until `ready()`. A call whose client has left ends here."""

    def wake() -> None:
        with changed:
            changed.notify_all()

    if not ready():
        context.add_callback(wake)
        changed.wait_for(lambda: ready() or not context.is_active())
    if not context.is_active():
        context.abort(grpc.StatusCode.CANCELLED, "the client has left")


class _Gate(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def intercept_service(self, continuation: Callable[[Any], Any], call: Any) -> Any:
        offered = dict(call.invocation_metadata).get(_TOKEN_KEY, "")
        if hmac.compare_digest(offered.encode(), self._token):
            return continuation(call)
        return grpc.unary_unary_rpc_method_handler(_refuse)


def _refuse(request: object, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, f"missing or wrong {_TOKEN_KEY}")
