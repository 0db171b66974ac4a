"""Serve the page on the loopback interface."""

import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from dpobs.errors import DpobsError
from dpobs.viewer.actions import Actions
from dpobs.viewer.app import create_app

_HOST = "127.0.0.1"
_DEFAULT_PORTS = range(7860, 7960)
_RESPONSE_HEADERS = [
    # The browser blocks every request to another server, inline scripts, and embedding in another page.
    ("Content-Security-Policy", "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


@contextmanager
def serve_viewer(port: int | None, user_models: list[str], device: str | None, precision: str) -> Iterator[str]:
    """Run the server in a background thread. Uploads are in a private directory that is deleted on exit.

    Args:
        port: The TCP port. None selects the first free port from 7860, and 0 any free port.
        user_models: Model names or weights files to add to the list. The first one is the default.
        device: A torch device. None selects the GPU if one is available.
        precision: "fast" or "exact", as in `dpobs.load`.

    Yields:
        The URL of the page.

    Raises:
        DpobsError: If the default model cannot be loaded or the port cannot be bound.
    """
    with _bind_socket(port) as listener, tempfile.TemporaryDirectory(prefix="dpobs-") as root_directory:
        actions = Actions(Path(root_directory), user_models, device, precision)
        actions.load(actions.default_model)  # an invalid model or device fails before the server starts
        config = uvicorn.Config(
            create_app(actions), headers=_RESPONSE_HEADERS, log_config=None, ws="none", proxy_headers=False
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://{_HOST}:{listener.getsockname()[1]}/"
        thread.start()
        try:
            yield url  # the socket already listens, so connections wait in its backlog until the thread accepts them
        finally:
            server.should_exit = True
            thread.join()


def _bind_socket(port: int | None) -> socket.socket:
    for candidate in _DEFAULT_PORTS if port is None else [port]:
        with suppress(OSError):
            return socket.create_server((_HOST, candidate))
    requested_ports = port or f"{_DEFAULT_PORTS[0]} to {_DEFAULT_PORTS[-1]}"
    raise DpobsError(f"port {requested_ports} cannot be bound; choose another with --port")
