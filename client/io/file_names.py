"""Keeps one name to one file in a program, whichever devices use it.

Each process resolves a name for itself: in its own folder or root, on its own host, with its own
endpoint. So when a name reaches a second process, both are asked which file they mean.
"""

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ringleader.client.dispatch.device import Device, DeviceSet
from ringleader.core.errors import FailedPreconditionError, RingleaderError
from ringleader.storage.filesystems.identity import FileId
from ringleader.storage.urls import Url

_MAX_NAMES = 1 << 16
_MAX_DIGESTS = 1 << 12


class _Use(NamedTuple):
    """A name's last save, or failing that its first load."""

    device: str
    devices: weakref.ref[DeviceSet]
    # Empty for this process.
    address: str
    # None if it is not known, as when a traced function has yet to write it.
    file: FileId | None
    saved: bool


class FileNames:
    """`identify` and `digest` ask a device about a name."""

    def __init__(
        self, identify: Callable[[Device, Url], FileId], digest: Callable[[Device, Url], str]
    ) -> None:
        self._identify, self._digest = identify, digest
        self._lock = threading.Lock()
        self._uses: collections.OrderedDict[Any, _Use] = collections.OrderedDict()
        self._digests: dict[FileId, str] = {}

    def is_on_a_worker(self, url: Url, beside: Device) -> bool:
        """Whether the program has used the name on a worker that it can still reach."""
        use = self._uses.get(_key(url))
        return bool(use and use.address and _device_of(use, beside))

    def note(self, url: Url, device: Device, file: FileId | None, *, saved: bool) -> None:
        """Remember what a name meant."""
        key = _key(url)
        with self._lock:
            use = self._uses.pop(key, None)
            if saved or use is None or _device_of(use, device) is None:
                use = _Use(str(device), weakref.ref(device.devices), _address(device), file, saved)
            elif use.address == _address(device):
                use = use._replace(file=file)
            self._uses[key] = use
            if len(self._uses) > _MAX_NAMES:
                self._uses.popitem(last=False)

    def reader_for(self, url: Url, device: Device) -> Device:
        """Return `device`, or if it has no such file, the device that saved it."""
        if not (use := self._uses.get(_key(url))) or use.address == _address(device):
            return device
        if not (mine := self._ask(device, url)) or (use.file and mine.is_same(use.file)):
            return device
        home = _device_of(use, device)
        if home is None or not (theirs := self._ask(home, url)):
            if use.saved and use.file and mine.version and not _may_have_replaced(mine, use.file):
                raise _two_files(url, use.device, use.file, device, mine, saved=True)
            return device
        if not mine.version:
            return home if use.saved and theirs.version else device
        if self._differ(url, use, home, theirs, mine):
            self.check_copy(url, home, theirs, device, mine, saved=use.saved)
        return device

    def check_copy(
        self, url: Url, home: Device, theirs: FileId, device: Device, mine: FileId, *, saved: bool
    ) -> None:
        """Raise unless two devices' files have the same bytes."""
        if mine.size != theirs.size or (
            self._cached_digest(device, url, mine) != self._cached_digest(home, url, theirs)
        ):
            raise _two_files(url, str(home), theirs, device, mine, saved=saved)

    def check_writer(self, url: Url, device: Device, *, meant_here: bool) -> None:
        """Refuse to make a second file of a name. With `meant_here`, it is this process's too."""
        local = device.devices.local
        here = _Use(str(local), weakref.ref(local.devices), "", FileId(""), saved=False)
        use = self._uses.get(_key(url), here if meant_here else None)
        if not use or use.address == _address(device) or not (home := _device_of(use, device)):
            return
        theirs, mine = self._ask(home, url), self._ask(device, url)
        if theirs and mine and self._differ(url, use, home, theirs, mine):
            raise _two_files(url, use.device, theirs, device, mine, saved=use.saved)

    def _differ(self, url: Url, use: _Use, home: Device, theirs: FileId, mine: FileId) -> bool:
        if not theirs.version:
            # A file that has been removed leaves its name free.
            return use.file is None and mine.path != theirs.path
        if mine.is_same(theirs):
            return False
        # Somebody may have replaced a file that both share, between the two questions.
        again = self._ask(home, url) or theirs
        return again == theirs or not (mine.is_same(again) or mine.path == again.path)

    def _ask(self, device: Device, url: Url) -> FileId | None:
        """Return None on an error, which the load or the save itself will then raise."""
        with contextlib.suppress(RingleaderError):
            return self._identify(device, url)
        return None

    def _cached_digest(self, device: Device, url: Url, file: FileId) -> str:
        """Equal digests let copies, as on each host's own disk, count as one file."""
        if not (digest := self._digests.get(file)):
            digest = self._digest(device, url)
            if len(self._digests) > _MAX_DIGESTS:
                self._digests.clear()
            # Only a local file's version is sure to follow its bytes.
            if file.inode:
                self._digests[file] = digest
        return digest


def _key(url: Url) -> Any:
    """A relative name is keyed with the current directory."""
    if url.scheme:
        return url
    return "" if os.path.isabs(url.path) else _directory(), os.path.normpath(url.path)


def _directory() -> str:
    with contextlib.suppress(FileNotFoundError):
        return os.getcwd()
    return "(removed)"


def _address(device: Device) -> str:
    cluster = device.client.cluster
    peer = cluster.peers.get(device.task) if cluster and not device.is_local else None
    return peer.address if peer else ""


def _device_of(use: _Use, beside: Device) -> Device | None:
    """Return a device of the process that used a name, unless no open context has one."""
    for devices in (beside.devices, use.devices()):
        if devices and not devices.client.closed:
            for device in (devices.local, *devices.remote):
                if _address(device) == use.address:
                    return device
    return None


def _may_have_replaced(file: FileId, saved: FileId) -> bool:
    """Whether a file may be, or may have replaced, one that was saved and is now out of reach."""
    return file.changed_ns > saved.changed_ns or (not file.inode and file.path == saved.path)


def _two_files(
    url: Url, home: str, theirs: FileId, device: Device, mine: FileId, *, saved: bool
) -> FailedPreconditionError:
    other = "another file" if mine.version else "where there is no file"
    return FailedPreconditionError(
        f"one name would mean two files: {url} is {theirs.path} on {home}"
        f"{', which saved it' * saved}, but on {device} it is {mine.path}, {other}; "
        "use the same device=, a folder that both share, or another name"
    )
