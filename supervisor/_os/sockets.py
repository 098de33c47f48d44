"""Ask the kernel about this machine's sockets, through netlink's sock_diag(7), as `ss` does.

/proc does not say who a Unix socket's peer is, and `recv` and `send` move none of its counters.
"""

import socket
import struct
from collections.abc import Iterator

import attrs

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_AND_DUMP = 0x301
_ERROR, _DONE = 2, 3
_HEADER = struct.Struct("=IHHII")
_LISTEN = 10
_TIME_WAIT = 6
_STATES = 0xFFF & ~(1 << _TIME_WAIT)  # A closed connection belongs to no process.
_INET_DIAG_INFO = 2
_BYTES_IN_TCP_INFO = 120  # This is the offset of tcpi_bytes_acked. tcpi_bytes_received follows.
_UNIX_SHOW_PEER = 4
_UNIX_DIAG_PEER = 2
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"

Address = tuple[bytes, int]


@attrs.frozen
class Socket:
    is_tcp: bool
    is_listening: bool
    peer: int | None = None
    """The inode of its other end, if that is on this machine."""
    is_inbound: bool = False
    """Whether it is a TCP connection that a listener on this machine has accepted."""
    port: int = 0
    remote: str = ""
    received: int = 0
    sent: int = 0


def read_sockets() -> dict[int, Socket]:
    """Return the TCP and Unix sockets of our network namespace, by inode. This blocks."""
    return dict(_unix_sockets()) | dict(_tcp_sockets())


def _unix_sockets() -> Iterator[tuple[int, Socket]]:
    request = struct.pack("=BBxxIII8x", socket.AF_UNIX, 0, _STATES, 0, _UNIX_SHOW_PEER)
    for message in _dump(request):
        state, inode = struct.unpack_from("=xxBxI", message)
        peer = _attributes(message[16:]).get(_UNIX_DIAG_PEER)
        other = struct.unpack("=I", peer)[0] if peer else 0
        yield inode, Socket(is_tcp=False, is_listening=state == _LISTEN, peer=other or None)


def _tcp_sockets() -> Iterator[tuple[int, Socket]]:
    rows = []
    for family in (socket.AF_INET, socket.AF_INET6):
        extensions = 1 << (_INET_DIAG_INFO - 1)
        request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, extensions, _STATES)
        for message in _dump(request):
            local_port, remote_port = struct.unpack_from("!HH", message, 4)
            local = _host(family, message[8:24]), local_port
            remote = _host(family, message[24:40]), remote_port
            (inode,) = struct.unpack_from("=I", message, 68)
            info = _attributes(message[72:]).get(_INET_DIAG_INFO, b"")
            rows.append((inode, message[1] == _LISTEN, local, remote, info))

    inodes = {(local, remote): inode for inode, _, local, remote, _ in rows}
    ports = {local[1] for _, is_listening, local, _, _ in rows if is_listening}
    for inode, is_listening, local, remote, info in rows:
        counters = info[_BYTES_IN_TCP_INFO : _BYTES_IN_TCP_INFO + 16].ljust(16, b"\0")
        sent, received = struct.unpack("=QQ", counters)
        yield (
            inode,
            Socket(
                is_tcp=True,
                is_listening=is_listening,
                peer=inodes.get((remote, local)) or None,
                is_inbound=not is_listening and local[1] in ports,
                port=local[1],
                remote=_show(remote),
                received=received,
                sent=sent,
            ),
        )


def _host(family: int, field: bytes) -> bytes:
    """An IPv6 socket can hold an IPv4 connection, and the two ends must compare as equal."""
    return field[:4] if family == socket.AF_INET else field.removeprefix(_IPV4_IN_IPV6)


def _show(address: Address) -> str:
    host, port = address
    if len(host) == 4:
        return f"{socket.inet_ntop(socket.AF_INET, host)}:{port}"
    return f"[{socket.inet_ntop(socket.AF_INET6, host)}]:{port}"


def _dump(request: bytes) -> Iterator[bytes]:
    """Yield nothing if the kernel refuses, since an unknown socket only makes a call doubtful."""
    header = _HEADER.pack(
        _HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST_AND_DUMP, 1, 0
    )
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as netlink:
            netlink.settimeout(2)
            netlink.send(header + request)
            while data := netlink.recv(1 << 16):
                start = 0
                while start < len(data):
                    length, kind, *_ = _HEADER.unpack_from(data, start)
                    if kind in (_ERROR, _DONE):
                        return
                    yield data[start + _HEADER.size : start + length]
                    start += _aligned(length)
    except OSError:
        return


def _attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    start = 0
    while start + 4 <= len(data):
        length, kind = struct.unpack_from("=HH", data, start)
        found[kind] = data[start + 4 : start + length]
        start += _aligned(max(length, 4))
    return found


def _aligned(length: int) -> int:
    return (length + 3) & ~3
