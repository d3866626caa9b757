"""What a library may ask of the namespace."""

from typing import Any

from ringleader.client.array.promotion import isdtype
from ringleader.client.dispatch import placement
from ringleader.core.dtypes import DType, named
from ringleader.core.encoding import MAX_DIMENSIONS

_STANDARD_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "complex64", "complex128"),
)


class Info:
    """The array API standard's inspection functions. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Return which optional parts of the standard there are."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> str:
        """Return where the calling thread's next new tensor would go."""
        return placement.place([])

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """Return the dtype that each kind of Python number becomes."""
        placement.place([], device)
        return {
            "real floating": named("float64"),
            "complex floating": named("complex128"),
            "integral": named("int64"),
            "indexing": named("int64"),
        }

    def devices(self) -> tuple[str, ...]:
        """Return this process's devices, the default context's others, and the scope's."""
        devices = placement.current_devices()
        return tuple(dict.fromkeys([*devices.own, *devices.remote, self.default_device()]))

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Return the standard's dtypes by name, or only those of a `kind`."""
        placement.place([], device)
        dtypes = {name: named(name) for name in _STANDARD_DTYPES}
        return {name: d for name, d in dtypes.items() if kind is None or isdtype(d, kind)}


def __array_namespace_info__() -> Info:
    """Return the inspection functions."""
    return Info()
