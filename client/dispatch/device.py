"""A context's devices, and how a partial name picks one."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Self

from ringleader.client.execution.client import Client
from ringleader.core import cuda
from ringleader.core.device_name import FIRST_GPU, LOCAL_TASK, DeviceName, device_name, gpu_named
from ringleader.core.errors import AlreadyExistsError, InvalidArgumentError
from ringleader.core.text import listing, quoted
from ringleader.runtime.memory import MemoryCounter


class Device(str):
    """A device's full name. It knows its context, so `device=t.device` means t's own."""

    # All the devices of its context, and that context's connections and executors.
    devices: DeviceSet
    client: Client
    task: str
    # Its number within its task, and which GPU it is, if it is one.
    number: int
    gpu: int | None
    # Whether it is in this process, and whether it is that process's CPU.
    is_local: bool
    is_local_cpu: bool
    # If it is local: the tensors that its context holds there.
    counter: MemoryCounter
    parts: DeviceName
    # The real device that uses files and takes part in collectives for this one.
    host: Device
    # On an `InterceptingDevice`, the user's object, which this keeps alive.
    custom: object = None

    def __new__(cls, devices: DeviceSet, name: str, *, is_local: bool = False) -> Self:
        """Make a device of a full name."""
        device = super().__new__(cls, name)
        device.devices, device.client, device.is_local = devices, devices.client, is_local
        device.parts = parts = DeviceName.parse(name)
        device.task, device.host, device.gpu = str(parts.task_part), device, gpu_named(name)
        device.number = (parts.index or 0) + (0 if device.gpu is None else FIRST_GPU)
        device.is_local_cpu, device.counter = is_local and device.gpu is None, MemoryCounter()
        return device

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class DeviceSet:
    """This process's devices, and every worker's. `local` is this process's CPU."""

    def __init__(self, client: Client, *, soft: bool = False) -> None:
        self.client = client
        self.local = Device(self, device_name(LOCAL_TASK, 0), is_local=True)
        self.remote: list[Device] = []
        self._gpus: dict[int, Device] = {}
        # Whether a name that fits no device of its task falls back on the task's first.
        self._soft = soft
        self._custom: weakref.WeakValueDictionary[str, Device] = weakref.WeakValueDictionary()
        self.update()

    @property
    def own(self) -> list[Device]:
        """This process's CPU and GPUs. It imports CuPy, if that is installed."""
        return [*map(self.local_device, [None, *range(cuda.count())])]

    def local_device(self, gpu: int | None) -> Device:
        """Return one of this process's GPUs, or with None its CPU."""
        if gpu is None:
            return self.local
        if gpu not in self._gpus:
            name = device_name(LOCAL_TASK, FIRST_GPU + gpu)
            self._gpus.setdefault(gpu, Device(self, name, is_local=True))
        return self._gpus[gpu]

    def update(self) -> None:
        """List the workers' devices again. One that stays is still the same object."""
        numbers = self.client.cluster.device_numbers if self.client.cluster else {}
        kept = {str(device): device for device in self.remote}
        names = (device_name(task, n) for task, own in numbers.items() for n in own)
        self.remote = [kept.get(name) or Device(self, name) for name in names]
        self._remembered = functools.lru_cache(maxsize=4096)(self._search)

    def add_custom(self, device: Device) -> None:
        """Have a custom device found by its name, for as long as it lives."""
        own = [self.local] if device.gpu is None else self.own
        if device in (*self._custom, *self.remote, *own):
            raise AlreadyExistsError(f"there is already a device called {device}")
        self._custom[str(device)] = device

    def find(self, name: Any, scope: Device | None = None) -> Device:
        """Return the device that `name` means inside `scope`. A task means its first device."""
        if isinstance(name, Device) and (name.devices is self or name.custom):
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
        if not found and self._means_own_gpu(pattern):
            found = [device for device in self.own if pattern.matches(device.parts)]
        tasks = list(dict.fromkeys(device.task for device in found))
        if not tasks and self._soft and pattern != pattern.task_part:
            return self._search(str(pattern.task_part), scope)
        if not tasks:
            known = listing([*self.remote, *self.own])
            if self._means_own_gpu(pattern) and not cuda.count():
                known += ": this process sees no GPU, or lacks the `cuda` extra"
            elif pattern.type == "GPU" and self.remote and all(d.gpu is None for d in self.remote):
                known += ": no worker offers a GPU, for which it needs the `cuda` extra too"
            raise InvalidArgumentError(f"there is no device {quoted(name)} among {known}")
        if len(tasks) > 1:
            raise InvalidArgumentError(f"{quoted(name)} is ambiguous: it fits {listing(tasks)}")
        return found[0]

    def _means_own_gpu(self, pattern: DeviceName) -> bool:
        """A name such as "/task:0/gpu:0" means a worker if it fits one, even one with no GPU."""
        fits = pattern.task_part.matches
        is_here = pattern.type == "GPU" and fits(self.local.parts)
        return is_here and not any(fits(device.parts) for device in self.remote)
