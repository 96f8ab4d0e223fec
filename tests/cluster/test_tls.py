import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from hpcmix.cluster.tls import isolate_failures


def joined(security):
    ours, theirs = socket.socketpair()
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(client.wrap_socket, theirs)
        return server.wrap_socket(ours, server_side=True), other.result()


def test_a_lost_peer_does_not_break_another_connection():
    isolate_failures()
    security = Security.temporary()
    (broken, lost), (sound, peer) = joined(security), joined(security)
    with broken, sound, peer:
        lost.close()
        with pytest.raises(OSError, match=r"Broken pipe|EOF"):
            broken.send(b"x")
        sound.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            sound.recv(1)
        peer.send(b"y")
        assert sound.recv(1) == b"y"
