"""Finds a URL's plugin, and makes calls on it."""

import contextlib
import functools
import importlib
import inspect
import re
import urllib.parse
from collections.abc import Callable
from typing import Any, TypeVar

from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError
from ringleader.core.text import printable
from ringleader.storage.plugins import failures
from ringleader.storage.urls import Url

T = TypeVar("T")

GCS = {"gs", "gcs"}
OBJECT_STORES = {"s3", "s3a", "abfs", "az", *GCS}
WEB = {"http", "https"}
FILE_SERVERS = {"ftp", "sftp", "ssh"}

_PACKAGES = {"memory": "fsspec", "s3": "s3fs", "gs": "gcsfs"}
# fsspec's modules, and ours that have a subclass to use instead.
_SUBCLASSES = {
    f"fsspec.implementations.{name}": f"ringleader.storage.plugins.{name}"
    for name in ("ftp", "sftp")
}


@functools.cache
def installed() -> dict[str, str]:
    """Return each scheme that has a plugin, with the plugin's name and version. None is loaded."""
    import importlib.metadata  # It is slow to import, and only a status report needs it.

    found = {}
    for scheme, package in _PACKAGES.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[scheme] = f"{package} {importlib.metadata.version(package)}"
    for entry in importlib.metadata.entry_points(group="fsspec.specs"):
        found[entry.name] = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
    return found


def call(url: Url, action: Callable[[Any, str], T], *, repeatable: bool = True) -> T:
    """Return `action(filesystem, path)`, or raise the underlying cause of its failure.

    fsspec keeps a filesystem for the life of the process, even if its one connection has died.
    So a failure drops it, and an action that is `repeatable` gets one more try on a new one.
    """
    plugin = _plugin(url.scheme)
    options, path = _address(plugin, url)
    # An asynchronous plugin has a pool of connections, and retries by itself.
    keeps_connection = plugin.cachable and not plugin.async_impl
    filesystem = None
    try:
        filesystem = plugin(**options)
        # Another process may have changed what it has listed.
        filesystem.invalidate_cache()
        filesystem.dircache.clear()
        return action(filesystem, path)
    except Exception as error:
        failure = failures.diagnose(error, from_gcs=filesystem is not None and url.scheme in GCS)
        if filesystem is None or not keeps_connection or isinstance(failure, failures.ANSWERS):
            raise failure from None
        plugin.clear_instance_cache()
        if not repeatable:
            raise failure from None
    return call(url, action, repeatable=False)


def _plugin(scheme: str) -> Any:
    try:
        import fsspec

        known = scheme in fsspec.registry or scheme in fsspec.available_protocols()
        plugin = fsspec.get_filesystem_class(scheme) if known else None
    except Exception as error:
        raise FailedPreconditionError(f"{scheme}:// {_missing_plugin(error)}") from None
    if plugin is None:
        raise InvalidArgumentError(f"no fsspec plugin is installed for {scheme}://")
    subclass = _SUBCLASSES.get(plugin.__module__)
    return importlib.import_module(subclass).FileSystem if subclass else plugin


def _missing_plugin(error: Exception) -> str:
    """fsspec answers any ImportError with advice to install the plugin, which may be there."""
    cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
    if isinstance(cause, ModuleNotFoundError) and cause.name in _PACKAGES.values():
        return f"needs a plugin: pip install {cause.name}"
    return f"needs a plugin, and importing it fails: {printable(str(cause))}"


def _address(plugin: Any, url: Url) -> tuple[dict[str, Any], str]:
    """Return a plugin's arguments and the path.

    Every plugin implements the two underscored methods. Their only public caller, `url_to_fs`,
    would split a name at any `::`, and would not make our subclasses.
    """
    # `fo` is the file that an archive's plugin reads.
    if "::" in url.path and (
        re.search(r"::[\w+.-]+://", url.path)
        or "fo" in inspect.signature(plugin.__init__).parameters
    ):
        raise InvalidArgumentError("chained URLs, with ::, are not supported")
    server, _, name = url.path.partition("/")
    try:
        if url.scheme in WEB | FILE_SERVERS:
            parts = urllib.parse.urlsplit(f"//{server}")
            host, _ = parts.hostname, parts.port
            if not host:
                raise ValueError
        if url.scheme in FILE_SERVERS:
            # fsspec would end the name at a `?`, and leave the brackets on an IPv6 address.
            options = plugin._get_kwargs_from_urls(f"{url.scheme}://{server}") | {"host": host}
            return options, plugin._strip_protocol(f"/{name}")
        return plugin._get_kwargs_from_urls(url.whole), plugin._strip_protocol(url.whole)
    except ValueError:
        raise InvalidArgumentError("its host or its port is not valid") from None
