"""Serving a policy over HTTP, for `HttpPolicy`. docs/http.md has the protocol."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import flask
from pydantic_core import to_json
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from masa.core.checks import count, suggests_keywords
from masa.policies.protocol import MAX_REQUEST_BYTES, Request, parse
from masa.policies.service import PolicyFailedError, Service

# Waitress stops accepting at its limit, by default 100, so that is high and idle connections are soon closed.
_CONNECTIONS: Any = {
    "connection_limit": 10_000,
    "channel_timeout": 15,
    "cleanup_interval": 5,
    "asyncore_use_poll": True,
}


def _json(content: Any, status: int = 200) -> flask.Response:
    return flask.Response(to_json(content, fallback=lambda array: array.tolist()), status, mimetype="application/json")


def _application(service: Service, limit: int) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)

    @app.get("/")
    def describe() -> flask.Response:
        return _json(service.describe() | {"max_request_bytes": limit})

    @app.post("/")
    def act() -> flask.Response:
        if not flask.request.is_json:
            flask.abort(415, "Send the request with Content-Type: application/json.")
        try:
            return _json(service.answer(parse(Request, flask.request.get_data())))
        except ValueError as error:
            flask.abort(400, str(error))
        except PolicyFailedError as error:
            app.logger.exception("The policy failed.")
            flask.abort(500, str(error))

    app.register_error_handler(HTTPException, lambda error: _json({"error": error.description}, error.code))
    return app


def _listening(host: str, port: int) -> socket.socket:
    # An empty host would quietly mean every interface.
    if not (isinstance(host, str) and host):
        raise ValueError(f"host must be an address such as '127.0.0.1', not {host!r}.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RuntimeError(f"Cannot listen on {host}:{port}: {error}. Choose another port, or 0 for any.") from error


@suggests_keywords
@contextlib.contextmanager
def serving(
    policy: Any, host: str = "127.0.0.1", port: int = 0, *, env: Any = None, max_request_bytes: int = MAX_REQUEST_BYTES
) -> Iterator[str]:
    """`serve` in the background for the length of a `with` block, which is given the URL."""
    limit = count("max_request_bytes", max_request_bytes)
    app = _application(Service(policy, env), limit)
    # With a single worker, waitress warns whenever a request arrives before the worker has gone back to sleep.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    with _listening(host, count("port", port, 0, 65_535)) as listener:
        # One worker, so that a policy need not be thread-safe. Waitress refuses a body of exactly its limit.
        server: Any = create_server(
            app, channels, sockets=[listener], threads=1, max_request_body_size=limit + 1, **_CONNECTIONS
        )
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            # Waitress has no public way to stop, and each server would leave its worker thread running for ever.
            server.task_dispatcher.shutdown()
            # The sockets are closed by the thread that waits on them.
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
            thread.join()


@suggests_keywords
def serve(
    policy: Any,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    env: Any = None,
    max_request_bytes: int = MAX_REQUEST_BYTES,
) -> None:
    """Answer requests for `policy` until interrupted. The URL is printed once the server is listening.

    Args:
        policy: One from `train` or `load_policy`; or, with `env`, a `TorchPolicy` or a subclass of `Policy`.
        host: The address to listen on. There is no login or encryption, so the default is this machine only.
        port: 0 takes any free one.
        env: The environment whose spaces the policy plays in.
        max_request_bytes: Larger requests are refused. `HttpPolicy` splits its batches to fit.
    """
    with (
        contextlib.suppress(KeyboardInterrupt),
        serving(policy, host, port, env=env, max_request_bytes=max_request_bytes) as url,
    ):
        print(f"Serving the policy at {url}", flush=True)
        while True:
            time.sleep(3600)
