"""fsspec's `exists` and `isfile` swallow every exception, Ctrl-C and `sys.exit` included."""

import contextlib
from typing import Any


class Interruptible:
    """A mixin for a plugin that works on the calling thread."""

    def exists(self: Any, path: str, **options: Any) -> bool:
        """Whether there is a file or a folder."""
        with contextlib.suppress(Exception):
            return bool(self.info(path, **options))
        return False

    def isfile(self: Any, path: str) -> bool:
        """Whether there is a file."""
        with contextlib.suppress(Exception):
            return bool(self.info(path)["type"] == "file")
        return False
