"""Imports the modules in which a worker's operator has registered ops."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ringleader.cluster.config.environment import variable
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import printable, quoted


def load(names: Sequence[str], origins: Mapping[str, str] | None = None) -> None:
    """Import modules or .py files, or if none is named, those that `RINGLEADER_IMPORT` lists.

    `origins` is what `locate` gave in the program that this worker serves.
    """
    for name in _listed(names):
        file = Path(name).resolve() if name.endswith(".py") else None
        folder = str(file.parent) if file else os.getcwd()
        if folder not in sys.path:
            # Last, so that a file that happens to lie there cannot shadow an installed module.
            sys.path.append(folder)
        package = _package(name)
        origin = str(file) if file else (origins or {}).get(package)
        try:
            if origins and package in origins and _origin(package) != origin:
                _import_file(package, origins[package])
            importlib.import_module(package if file else name)
        except Exception as error:
            reason = printable(f"{type(error).__name__}: {error}")
            raise InvalidArgumentError(f"cannot import {quoted(name)}: {reason}") from None
        if origin and _origin(package) != origin:
            raise InvalidArgumentError(f"cannot import {quoted(name)}: another module has its name")


def locate(names: Sequence[str]) -> dict[str, str]:
    """Return the file from which this program has imported each top-level module, or would."""
    origins = {}
    for name in _listed(names):
        if not (origin := _origin(package := _package(name))):
            continue
        if name.endswith(".py") and origin != os.path.realpath(name):
            raise InvalidArgumentError(
                f"cannot import {quoted(os.path.abspath(name), 400)}: to this program, "
                f"{package} is {quoted(origin, 400)}"
            )
        origins[package] = origin
    return origins


def _listed(names: Sequence[str]) -> list[str]:
    return [*filter(None, map(str.strip, names or variable("RINGLEADER_IMPORT").split(",")))]


def _package(name: str) -> str:
    return Path(name).stem if name.endswith(".py") else name.partition(".")[0]


def _origin(package: str) -> str | None:
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
    else:
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
        file = spec.origin if spec and spec.has_location else None
    return file and os.path.realpath(file)


def _import_file(package: str, file: str) -> None:
    """For a module that the program found by a path that it no longer has."""
    spec = importlib.util.spec_from_file_location(package, file)
    if spec and spec.loader and package not in sys.modules:
        sys.modules[package] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
