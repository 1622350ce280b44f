"""A SOCKS5 proxy for one connection, which it joins to a scripted server wherever it is asked to go."""

import select
import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def socks_proxy(server):
    destinations = []

    def serve():
        upstream = "127.0.0.1", int(server.url.rpartition(":")[2])
        with suppress(OSError), listener.accept()[0] as client, socket.create_connection(upstream) as onward:
            client.recv(257)
            client.sendall(b"\x05\x00")
            destinations.append(socket.inet_ntoa(client.recv(262)[4:8]))
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            while ready := select.select([client, onward], [], [], 5)[0]:
                if not (data := ready[0].recv(2**16)):
                    return
                (onward if ready[0] is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"socks5://127.0.0.1:{listener.getsockname()[1]}", destinations
