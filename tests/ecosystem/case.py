"""One call of a library, and the data that calls share."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

# Among a case's arguments, it stands for the array namespace.
XP = object()

random = np.random.default_rng(0)
MATRIX, OTHER_MATRIX = random.normal(size=(2, 24, 5))
POSITIVE = random.uniform(0.5, 2, (24, 5))
VECTOR, OTHER_VECTOR = random.normal(size=(2, 40))
FRACTIONS, OTHER_FRACTIONS = random.uniform(0.05, 0.95, (2, 40))
COUNTS = random.integers(1, 9, 40)


@dataclasses.dataclass
class Case:
    """Each NumPy array among the arguments is replaced by a tensor."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    # Why the library itself cannot do this with any arrays but NumPy's.
    not_ours: str = ""
    tolerance: float = 1e-7

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


def case(name, function, /, *arguments, **options):
    return Case(name + _described(options), function, arguments, options)


def each(module, names, /, *arguments, **options):
    """A case for each of a module's functions that `names` lists, with spaces between."""
    return [
        case(f"{module.__name__}.{name}", _late(module, name), *arguments, **options)
        for name in names.split()
    ]


def excused(reason, cases):
    return [one.but(not_ours=reason) for one in cases]


def _late(module, name):
    """Another release of the library may lack the function."""
    return lambda *arguments, **options: operator.attrgetter(name)(module)(*arguments, **options)


def _described(options):
    plain = (str, int, float, tuple, type(None))
    words = [f"{k}={v!r}" if isinstance(v, plain) else k for k, v in options.items() if v is not XP]
    return f"({', '.join(words)})" if words else ""
