"""fsspec's FTP plugin takes a listing that fails for an empty folder, or for a missing one."""

import ftplib
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem

from ringleader.storage.plugins import failures
from ringleader.storage.plugins.interruptible import Interruptible


class FileSystem(Interruptible, FTPFileSystem):  # type: ignore[misc]
    """Says that a file is missing only if a listing of its folder shows so."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"use_listings_cache": True, "listings_expiry_time": None})

    def ls(self, path: str, detail: bool = True, **options: Any) -> Any:
        """List a folder, and make sure of one that seems empty."""
        if found := super().ls(path, detail, **options):
            return found
        path = self._strip_protocol(path)
        self.info(path)
        try:
            # Some servers give an empty listing of a folder that they may not enter.
            self.ftp.cwd(path)
            if path in self.dircache:
                return found
            # fsspec caches every listing but one that failed, and has dropped the reason.
            self.ftp.dir(path, lambda line: None)
        except ftplib.Error as error:
            # Another process may have just removed it.
            self.dircache.clear()
            self.info(path)
            raise failures.diagnose(error) from None
        # Another process may have just made it.
        if (found := super().ls(path, detail, **options)) or path in self.dircache:
            return found
        raise ConnectionError(f"the server failed to list {path}")

    def rm_file(self, path: str) -> None:
        """The server's reply is the same for a missing file and a protected one, so ask `info`."""
        try:
            super().rm_file(path)
        except ftplib.error_perm:
            self.info(path)
            raise

    def cat_file(self, path: str, *arguments: Any, **options: Any) -> Any:
        """As in `rm_file`, tell a missing file from a protected one."""
        try:
            return super().cat_file(path, *arguments, **options)
        except ftplib.error_perm:
            self.dircache.clear()
            self.info(path)
            raise
