"""fsspec's SFTP plugin waits for ever on a silent server, and never closes its connection."""

import weakref
from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem

_SILENCE_SECONDS = 60


class FileSystem(SFTPFileSystem):  # type: ignore[misc]
    """Gives up on a silent server, and hangs up once it is dropped."""

    def _connect(self) -> None:
        try:
            super()._connect()
        finally:  # A login that fails leaves a connection too.
            weakref.finalize(self, self.client.close)
        self.ftp.get_channel().settimeout(_SILENCE_SECONDS)

    def ls(self, path: str, detail: bool = False) -> Any:
        """Some servers give an empty listing of a folder that they may read and not enter."""
        if not (found := super().ls(path, detail)):
            self.info(f"{path}/.")
        return found
