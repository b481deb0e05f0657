# SPDX-License-Identifier: MIT
"""The example service's clients and its backend, on loopback, for its benchmark and its test."""

import signal
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))
from harness import Server, cpu_seconds, memory_mib, serve

__all__ = ["Server", "cpu_seconds", "memory_mib"]

HEADER_BYTES = 64


def start(*command: str | Path) -> AbstractContextManager[Server]:
    return serve(*command, status=-signal.SIGTERM)


def message(verb: str, tenant: str, body: str) -> bytes:
    data = body.encode()
    return f"{len(data)} {verb} {tenant}".encode().ljust(HEADER_BYTES) + data


def note(verb: str, **fields: str) -> str:
    if verb == "xml":
        return "<note>" + "".join(f"<{name}>{text}</{name}>" for name, text in fields.items()) + "</note>"
    return "".join(f"{name}: {text}\n" for name, text in fields.items())


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = peer.sendall
        self.socket = peer

    def read(self, length: int) -> bytes:
        return self.socket.recv(length, socket.MSG_WAITALL) if length else b""

    def receive(self) -> tuple[str, str]:
        """The next message's verb and body, which are empty if the peer has hung up."""
        length, verb, *_ = self.read(HEADER_BYTES).split() or (b"0", b"")
        return verb.decode(), self.read(int(length)).decode(errors="replace")

    def ask(self, verb: str, tenant: str, body: str) -> tuple[str, str]:
        self.send(message(verb, tenant, body))
        return self.receive()


@contextmanager
def connect(server: Server) -> Iterator[Connection]:
    with socket.create_connection(("127.0.0.1", server.port)) as peer:
        yield Connection(peer)


@contextmanager
def backend(objection: Callable[[str], str | None]) -> Iterator[str]:
    """Approves each note to which there is no objection. Yields the option that points the service at it."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            service = Connection(self.request)
            while (request := service.receive())[0]:
                reason = objection(request[1])
                service.send(message("error" if reason else "ok", "", reason or ""))

    class Listener(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = socket.SOMAXCONN

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"--backend={listener.server_address[1]}"
        finally:
            listener.shutdown()
