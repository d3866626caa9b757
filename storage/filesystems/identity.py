"""Identifies a file and its version, across processes and hosts."""

from typing import NamedTuple


class FileId(NamedTuple):
    """Which file a name leads to in one process."""

    # Resolved, quoted, and free of secrets.
    path: str
    # It changes when the file does, as far as the filesystem tells. Empty if there is no file.
    version: str = ""
    size: int = 0
    # These two are 0 unless the file is local.
    inode: int = 0
    changed_ns: int = 0

    def is_same(self, other: "FileId") -> bool:
        """Whether both are one file. Hosts may mount it at two paths, or give it two inodes."""
        same_inode = self.inode == other.inode != 0
        return self.version == other.version and (same_inode or self.path == other.path)
