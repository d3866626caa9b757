"""A program's nested state, taken apart into its arrays and a structure in JSON, and put back.

Unlike `nests`, it needs no sample of the state to rebuild it, so another process can. Nothing is
pickled, and no code that the structure names is run. docs/checkpoints.md describes the structure.
"""

import base64
import collections
import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ringleader.core import cuda, dtypes
from ringleader.core.arrays import array_likes, torch_tensors
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, NotFoundError, translate
from ringleader.core.text import listing, quoted

_MAX_DEPTH = 100
_SEQUENCES = (list, tuple, collections.deque, collections.UserList)
_MAPPINGS: dict[str, Any] = {
    "ordered_dict": collections.OrderedDict,
    "counter": collections.Counter,
    "dict": dict,
}

# The keys and indices that lead to a value.
KeyPath = tuple[Hashable, ...]


class Flat(NamedTuple):
    """`structure` names each of the `leaves`, which are whatever JSON cannot hold, as given."""

    structure: Any
    leaves: dict[str, Any]


def flatten(
    state: Any, *, prefix: str = "", is_leaf: Callable[[KeyPath, Any], bool] = lambda *_: False
) -> Flat:
    """Take state apart. A leaf's name is `prefix` and its path. `is_leaf` keeps a list whole."""
    flattener = _Flattener(prefix, is_leaf)
    return Flat(flattener.describe(state, ()), flattener.leaves)


class _Flattener:
    def __init__(self, prefix: str, is_leaf: Callable[[KeyPath, Any], bool]) -> None:
        self.leaves: dict[str, Any] = {}
        self._prefix, self._is_leaf = prefix, is_leaf

    def describe(self, item: Any, path: KeyPath) -> Any:
        if len(path) > _MAX_DEPTH:
            raise InvalidArgumentError(
                f"{quoted(path[0])} holds itself, or is nested more than {_MAX_DEPTH} deep"
            )
        if item is None or isinstance(item, int | float | complex | str | bytes | np.generic):
            try:
                return _describe_scalar(item)
            except (TypeError, ValueError) as error:
                raise translate(error).reworded(f"{quoted(_name(path))}: {error}") from None
        if isinstance(item, Mapping):
            return self._describe_mapping(item, path)
        if isinstance(item, range):
            return {"range": self.describe([item.start, item.stop, item.step], path)}
        if isinstance(item, bytearray):
            return {"bytearray": _describe_scalar(bytes(item))}
        if isinstance(item, _SEQUENCES) and not self._is_leaf(path, item):
            items = [self.describe(each, (*path, index)) for index, each in enumerate(item)]
            if isinstance(item, collections.deque):
                return {"deque": items, "maxlen": item.maxlen}
            if not isinstance(item, tuple):
                return items
            kind: Any = type(item)
            if hasattr(kind, "_fields"):
                return {"tuple": items, "type": [kind.__module__, kind.__qualname__, kind._fields]}
            return {"tuple": items}
        name = self._prefix + _name(path)
        while name in self.leaves:
            name += "_"
        self.leaves[name] = item
        if torch_tensors.is_tensor(item):
            return {"torch": name, "gpu": True} if item.is_cuda else {"torch": name}
        return {"array": name, "gpu": True} if cuda.is_cupy(item) else {"array": name}

    def _describe_mapping(self, mapping: Mapping[Any, Any], path: KeyPath) -> Any:
        kind = next((name for name, of in _MAPPINGS.items() if isinstance(mapping, of)), "dict")
        pairs = [[_describe_key(k), self.describe(v, (*path, k))] for k, v in mapping.items()]
        # A torch module's state has the version of each layer there, which says how to load it.
        if kind == "ordered_dict" and (metadata := getattr(mapping, "_metadata", None)):
            return {kind: pairs, "metadata": self.describe(metadata, (*path, "_metadata"))}
        return {kind: pairs}


def _name(path: KeyPath) -> str:
    return "/".join(map(str, path))


def _describe_key(key: Any) -> Any:
    structure, leaves = (key, None) if type(key) is str else flatten(key)
    if leaves:
        raise InvalidTypeError(f"a key is a JSON value or a tuple of them, not {quoted(key)}")
    return structure


def _describe_scalar(item: Any) -> Any:
    if type(item) not in (bool, int, float, str):
        array_likes.check(item)
    match item:
        case None | bool():
            return item
        case np.generic():
            array = dtypes.packed(np.asarray(item))
            return {"scalar": [dtypes.name_of(array.dtype), array.tobytes().hex()]}
        case str():
            return str.__str__(item)  # An enum's own `__str__` gives its name.
        case int():
            # Python refuses to write a very long one in decimal.
            return int(item) if item.bit_length() <= 64 else {"int": hex(item)}
        case float():
            return float(item) if math.isfinite(item) else {"float": str(float(item))}
        case complex():
            return {"complex": [_describe_scalar(item.real), _describe_scalar(item.imag)]}
    return {"bytes": base64.b64encode(item).decode()}


def unflatten(structure: Any, leaves: Mapping[str, Any]) -> Any:
    """Invert `flatten`. A NumPy array in the place of a torch tensor becomes one, if it can.

    In the place of one that was on a GPU, it goes to the current GPU, if there is any.
    """
    # A closure that called itself would be a cycle, and keep the leaves' memory in use.
    build = functools.partial(unflatten, leaves=leaves)
    if not isinstance(structure, dict):
        return [*map(build, structure)] if isinstance(structure, list) else structure
    match structure:
        case {"array": name, "gpu": True} if isinstance(leaves[name], np.ndarray) and cuda.count():
            return cuda.move(leaves[name], cuda.cupy().cuda.Device().id)
        case {"array": name}:
            return leaves[name]
        case {"torch": name}:
            leaf = leaves[name]
            return _to_torch(leaf, "gpu" in structure) if isinstance(leaf, np.ndarray) else leaf
        case {"tuple": items, "type": [module, name, fields]}:
            return tuple.__new__(_named_tuple(module, name, tuple(fields)), build(items))
        case {"tuple": items}:
            return tuple(build(items))
        case {"deque": items, "maxlen": maxlen}:
            return collections.deque(build(items), maxlen)
        case {"range": bounds}:
            return range(*build(bounds))
        case {"bytearray": data}:
            return bytearray(build(data))
        case {"scalar": [dtype, data]}:
            return np.frombuffer(bytes.fromhex(data), dtypes.named(dtype))[0]
        case {"int": digits}:
            return int(digits, 16)
        case {"float": text}:
            return float(text)
        case {"complex": parts}:
            return complex(*build(parts))
        case {"bytes": data}:
            return base64.b64decode(data)
    kind, pairs = next(iter(structure.items()))
    mapping = _MAPPINGS[kind](dict(build(pairs)))
    if "metadata" in structure:
        mapping._metadata = build(structure["metadata"])
    return mapping


def _to_torch(array: Array, was_on_gpu: bool) -> Any:
    if importlib.util.find_spec("torch") is None:
        return array
    torch = importlib.import_module("torch")
    if dtypes.is_bfloat16(array.dtype):
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    return tensor.cuda() if was_on_gpu and torch.cuda.is_available() else tensor


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Return the class if the program has it already, and otherwise one with the same fields."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return _stand_in(part if part.isidentifier() else "Tuple", fields)


@functools.cache
def _stand_in(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def leaf_names(structure: Any) -> list[str]:
    """Return the names of the leaves that `unflatten` needs."""
    asked: dict[str, None] = collections.defaultdict(lambda: None)
    unflatten(structure, asked)
    return list(asked)


def select(structure: Any, keys: Iterable[Hashable]) -> Any:
    """Return the structure of a dict that has only some of a dict's keys."""
    kind = next(iter(structure)) if isinstance(structure, dict) else None
    if kind not in _MAPPINGS:
        raise InvalidArgumentError("the values are not a dict, and so have no names")
    pairs, keys = {unflatten(pair[0], {}): pair for pair in structure[kind]}, list(keys)
    if missing := [quoted(key) for key in keys if key not in pairs]:
        raise NotFoundError(f"there is no {listing(missing)}")
    return structure | {kind: [pairs[key] for key in keys]}
