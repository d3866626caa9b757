"""The devices that a context knows, and how a partial name picks one."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ringleader.core.device_name import LOCAL_TASK, DeviceName, cpu_name
from ringleader.core.errors import AlreadyExistsError, InvalidArgumentError
from ringleader.core.text import listing, quoted

if TYPE_CHECKING:
    from ringleader.client.client import Client
    from ringleader.client.devices.custom import CustomDevice


class Device(str):
    """A device's full name. It knows its context, so `device=t.device` means t's own."""

    client: Client
    task: str
    cpu: int
    is_local: bool
    parts: DeviceName
    # Set if the device intercepts its ops.
    custom: CustomDevice | None = None

    def __new__(
        cls, client: Client, task: str, cpu: int, *, is_local: bool = False, name: str = ""
    ) -> Device:
        """Name CPU number `cpu` of `task`, unless given a `name`."""
        device = super().__new__(cls, name or cpu_name(task, cpu))
        device.client, device.task, device.cpu, device.is_local = client, task, cpu, is_local
        device.parts = DeviceName.parse(device)
        return device

    @property
    def host(self) -> Device:
        """The real device that uses files and takes part in collectives for this one."""
        return self.custom._host() if self.custom else self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class DeviceSet:
    """This process's device, and every worker's."""

    def __init__(self, client: Client, cpu_counts: Mapping[str, int]) -> None:
        self.local = Device(client, LOCAL_TASK, 0, is_local=True)
        self.remote: list[Device] = []
        # Whether a name that fits no device of its task falls back on the task's first.
        self.soft = False
        self._custom: weakref.WeakValueDictionary[str, Device] = weakref.WeakValueDictionary()
        self.update(cpu_counts)

    def update(self, cpu_counts: Mapping[str, int]) -> None:
        """Replace the workers' devices. One that stays is still the same object."""
        client, kept = self.local.client, {device: device for device in self.remote}
        fresh = (Device(client, task, i) for task, n in cpu_counts.items() for i in range(n))
        self.remote = [kept.get(device, device) for device in fresh]
        self._remembered = functools.lru_cache(maxsize=4096)(self._search)

    def add_custom(self, custom: CustomDevice, name: str) -> Device:
        """Give a custom device its name, for as long as it lives."""
        parts = DeviceName.parse(name)
        if None in vars(parts).values():
            raise InvalidArgumentError(
                f"{quoted(name)} is not a full name, such as {LOCAL_TASK}/device:CUSTOM:0"
            )
        if (name := str(parts)) in (*self._custom, *self.remote, self.local):
            raise AlreadyExistsError(f"there is already a device called {name}")
        device = self._custom[name] = Device(self.local.client, str(parts.task_part), 0, name=name)
        device.custom = custom
        return device

    def find(self, name: Any, scope: Device | None = None) -> Device:
        """Return the device that `name` means inside `scope`. A task means its first device."""
        if isinstance(name, Device) and (name.client is self.local.client or name.custom):
            return name
        if not isinstance(name, str):
            return getattr(name, "_device", None) or self._search(name, scope)
        if self._custom and (wanted := DeviceName.parse(name)).type not in (None, "CPU"):
            for device in list(self._custom.values()):
                if wanted.matches(device.parts):
                    return device
        return self._remembered(name, None if scope is None or scope.custom else scope)

    def _search(self, name: str, scope: Device | None) -> Device:
        pattern = DeviceName.parse(name)
        if pattern.job is None and pattern.task is None:
            pattern = pattern.within((scope or self.local).parts.task_part)
        found = [device for device in self.remote if pattern.matches(device.parts)]
        if scope is not None and pattern.job is None:
            found = [device for device in found if device.parts.job == scope.parts.job] or found
        if not found and pattern.matches(self.local.parts):
            return self.local
        tasks = list(dict.fromkeys(device.task for device in found))
        if not tasks and self.soft and pattern != pattern.task_part:
            return self._search(str(pattern.task_part), scope)
        if not tasks:
            known = listing([*self.remote, self.local])
            raise InvalidArgumentError(f"there is no device {quoted(name)} among {known}")
        if len(tasks) > 1:
            raise InvalidArgumentError(f"{quoted(name)} is ambiguous: it fits {listing(tasks)}")
        return found[0]
