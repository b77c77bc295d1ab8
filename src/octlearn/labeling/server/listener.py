"""The loopback socket, and the server thread."""

import socket
import threading
import webbrowser
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from octlearn.errors import OctlearnError
from octlearn.labeling.server.auth import TokenAuthenticator
from octlearn.utils.logging import log_info


def open_listener(port: int) -> socket.socket:
    """Listen on 127.0.0.1. Port 0 selects a free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        raise OctlearnError(
            f"--port {port}: it is in use or not allowed. Choose another, or leave --port out."
        ) from None
    # Without this, each small response waits 40 ms for an acknowledgment.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_page(app: FastAPI, listener: socket.socket, authenticator: TokenAuthenticator, opens_browser: bool) -> None:
    """Print the page's address, and serve it until Ctrl+C."""
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    print(f"{address}?token={authenticator.token}", flush=True)
    log_info("Open that address. Each label is saved at once. Stop with Ctrl+C.")
    if opens_browser:
        url = f"{address}?ticket={authenticator.one_time_token}"
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    _serve_until_interrupted(app, listener)


def _serve_until_interrupted(app: FastAPI, listener: socket.socket) -> None:
    """Run the server in a thread, since a notebook's main thread already runs an event loop."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
    stop_event = threading.Event()

    def run_server() -> None:
        try:
            server.run([listener])
        finally:
            stop_event.set()

    threading.Thread(target=run_server, daemon=True).start()
    with suppress(KeyboardInterrupt):
        while not stop_event.wait(0.5):
            pass
    server.should_exit = True
    stop_event.wait(5)
