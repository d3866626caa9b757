"""fsspec's SFTP plugin waits for ever on a silent server, and never closes its connection."""

import socket
import weakref
from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem

from ringleader.storage.plugins.interruptible import Interruptible

_SILENCE_SECONDS = 60


class FileSystem(Interruptible, SFTPFileSystem):  # type: ignore[misc]
    """Gives up on a silent server, and hangs up once it is dropped."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        try:
            super().__init__(*arguments, **options)
        finally:  # A login that fails leaves a connection too.
            if hasattr(self, "client"):
                weakref.finalize(self, self.client.close)
        self.ftp.get_channel().settimeout(_SILENCE_SECONDS)
        # Each block is a request. With Nagle's algorithm, each would wait 40 ms for a delayed ACK.
        if isinstance(connection := self.client.get_transport().sock, socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def ls(self, path: str, detail: bool = False) -> Any:
        """Some servers give an empty listing of a folder that they may read and not enter."""
        if not (found := super().ls(path, detail)):
            self.info(f"{path}/.")
        return found
