"""A DNS server on loopback, to run as a script in a network namespace until its input ends.

Each line of input is a JSON object from names to IPv4 addresses, which replaces the last. It
prints "ready" after each, and other names do not exist.
"""

import json
import socket
import struct
import sys
import threading

_A_RECORD = 1
_FOUND, _NO_SUCH_NAME = 0x8180, 0x8183


def answer(query, zone):
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode().lower())
        at += 1 + length
    ip, record = zone.get(".".join(labels)), b""
    if ip and int.from_bytes(query[at + 1 : at + 3]) == _A_RECORD:
        record = struct.pack("!HHHIH4s", 0xC00C, _A_RECORD, 1, 0, 4, socket.inet_aton(ip))
    counts = struct.pack("!5H", _FOUND if ip else _NO_SUCH_NAME, 1, bool(record), 0, 0)
    return query[:2] + counts + query[12 : at + 5] + record


def main():
    zone = {}
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 53))

    def serve():
        while True:
            query, client = server.recvfrom(4096)
            server.sendto(answer(query, zone), client)

    threading.Thread(target=serve, daemon=True).start()
    for line in sys.stdin:
        zone = json.loads(line)
        print("ready", flush=True)


if __name__ == "__main__":
    main()
