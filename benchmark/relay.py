"""A TCP relay that makes a server seem far away. It adds delay, but no loss and no limit on bandwidth."""

import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue


def forward(source: socket.socket, sink: socket.socket, delay_s: Callable[[], float]) -> None:
    """Passes on each chunk, and then the end of the stream, `delay_s` after it arrived."""
    chunks = SimpleQueue[tuple[float, bytes]]()

    def receive() -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                chunks.put((time.monotonic() + delay_s(), chunk))
        chunks.put((time.monotonic() + delay_s(), b""))

    threading.Thread(target=receive, daemon=True).start()
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while True:
            due, chunk = chunks.get()
            time.sleep(max(due - time.monotonic(), 0))
            if not chunk:
                break
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def relay(host: str, port: int, round_trip_s: Callable[[], float]) -> Iterator[str]:
    """Gives an address on the same host that leads to this port. The round trip may change while it is in use."""

    def delay_s() -> float:
        return round_trip_s() / 2

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionRefusedError), socket.create_connection((host, port)) as server:
                replies = threading.Thread(target=forward, args=(server, self.request, delay_s), daemon=True)
                replies.start()
                forward(self.request, server, delay_s)
                replies.join()

    with socketserver.ThreadingTCPServer((host, 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"{host}:{listener.server_address[1]}"
        finally:
            listener.shutdown()
