"""Device names such as `/job:worker/replica:0/task:1/device:CPU:0`, whole or partial."""

import dataclasses
import functools
import re
from typing import Any, Self

from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

# On the wire a task's devices have numbers: its CPUs from 0, and its GPUs from this one.
FIRST_GPU = 1 << 12

IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]*"
_NUMBER = r"[0-9]{1,10}"
_PARTS = [
    re.compile(pattern)
    for pattern in (
        rf"job:(?P<job>{IDENTIFIER}|\*)",
        rf"replica:(?P<replica>{_NUMBER}|\*)",
        rf"task:(?P<task>{_NUMBER}|\*)",
        rf"device:(?P<type>{IDENTIFIER}|\*)(?::(?P<index>{_NUMBER}|\*))?",
        rf"(?P<short_type>cpu|CPU|gpu|GPU):(?P<index>{_NUMBER}|\*)",
    )
]


@dataclasses.dataclass(frozen=True)
class DeviceName:
    """The parts of a name. A part that is None is unset, and matches anything."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    index: int | None = None

    @classmethod
    def parse(cls, name: str) -> Self:
        """Read parts in any order. The leading slash is optional, and a later part wins."""
        if not isinstance(name, str):
            raise InvalidTypeError(f"a task or device name is a string, not {quoted(name)}")
        fields: dict[str, Any] = {}
        for part in filter(None, name.split("/")):
            match = next(filter(None, (pattern.fullmatch(part) for pattern in _PARTS)), None)
            if match is None:
                raise InvalidArgumentError(
                    f"{quoted(name)} is not a task or device name: cannot read {quoted(part)}; "
                    "names look like /job:worker/task:0/device:CPU:0"
                )
            for field, text in match.groupdict(default="*").items():
                if field == "short_type":
                    field, text = "type", text.upper()
                fields[field] = None if text == "*" else int(text) if text.isdigit() else text
        return cls(**fields)

    @property
    def task_part(self) -> "DeviceName":
        """This name without its device."""
        return DeviceName(self.job, self.replica, self.task)

    def matches(self, name: "DeviceName") -> bool:
        """Whether `name` has every part that is set here."""
        return all(getattr(name, field) == value for field, value in self._set_parts().items())

    def within(self, outer: "DeviceName") -> "DeviceName":
        """Fill the unset parts from `outer`."""
        return dataclasses.replace(outer, **self._set_parts())

    def _set_parts(self) -> dict[str, Any]:
        return {field: value for field, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        parts = [f"/{field}:{value}" for field, value in self.task_part._set_parts().items()]
        if self.type is not None or self.index is not None:
            parts.append(f"/device:{self.type or '*'}:{'*' if self.index is None else self.index}")
        return "".join(parts)


def task_name(job: str, index: int) -> str:
    """Return the full name of a task."""
    return f"/job:{job}/replica:0/task:{index}"


def device_name(task: str, number: int) -> str:
    """Return the full name of one of a task's devices."""
    gpu = gpu_numbered(number)
    return f"{task}/device:CPU:{number}" if gpu is None else f"{task}/device:GPU:{gpu}"


def device_numbers(cpu_count: int, gpu_count: int) -> list[int]:
    """Return the numbers of all of a task's devices."""
    return [*range(cpu_count), *range(FIRST_GPU, FIRST_GPU + gpu_count)]


def gpu_numbered(number: int) -> int | None:
    """Return which GPU a device is, or None for a CPU."""
    return number - FIRST_GPU if number >= FIRST_GPU else None


@functools.lru_cache(maxsize=4096)
def gpu_named(name: str) -> int | None:
    """Return which GPU a full name means, or None for any other device."""
    parts = DeviceName.parse(name)
    return parts.index if parts.type == "GPU" else None


LOCAL_TASK = task_name("localhost", 0)
