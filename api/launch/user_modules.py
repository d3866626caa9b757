"""Imports the modules in which a worker's operator has registered ops."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ringleader.cluster.environment import variable
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import printable, quoted


def load(names: Sequence[str]) -> None:
    """Import modules or .py files, or if none is named, those that `RINGLEADER_IMPORT` lists."""
    for name in filter(None, map(str.strip, names or variable("RINGLEADER_IMPORT").split(","))):
        file = Path(name).resolve() if name.endswith(".py") else None
        folder = str(file.parent) if file else os.getcwd()
        if folder not in sys.path:
            # Last, so that a file that happens to lie there cannot shadow an installed module.
            sys.path.append(folder)
        try:
            module = importlib.import_module(file.stem if file else name)
        except Exception as error:
            reason = printable(f"{type(error).__name__}: {error}")
            raise InvalidArgumentError(f"cannot import {quoted(name)}: {reason}") from None
        if file and Path(module.__file__ or "").resolve() != file:
            raise InvalidArgumentError(f"cannot import {quoted(name)}: another module has its name")
