"""Ways to look inside an object that run none of the program's code and change nothing.

Each takes the object and a key, so that a guard can do again what was done while tracing.
"""

import contextvars
import fnmatch
import inspect
import random
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ringleader.client.context import Context
from ringleader.client.functions.guards import origins
from ringleader.client.functions.guards.origins import Origin
from ringleader.client.tensors.operands import borrow, is_cuda_array

Accessor: TypeAlias = Callable[[Any, Any], Any]

MISSING = object()
GENERATORS = (
    *(random.Random, np.random.Generator, np.random.RandomState),
    *(np.random.BitGenerator, np.random.SeedSequence),
)


def attribute(owner: Any, name: str) -> Any:
    """An attribute that is stored, or a method."""
    return getattr(owner, name, MISSING)


def definition(owner: Any, name: str) -> Any:
    """What is stored under an attribute that is computed: a property, say, and not its result."""
    found = own_attributes(owner).get(name, MISSING)
    if found is MISSING:
        found = inherited(owner, name)
    if isinstance(found, types.MemberDescriptorType) and not isinstance(owner, type):
        try:
            return found.__get__(owner)
        except AttributeError:
            return MISSING
    return found


def is_computed(owner: Any, name: str) -> bool:
    """Whether `attribute` would run Python code, other than a context's, whose tasks may change."""
    kind, own, found = type(owner), own_attributes(owner), inherited(owner, name)
    if inspect.isfunction(kind.__getattribute__):
        return True
    if found is MISSING and issubclass(kind, types.ModuleType):
        # ringleader and NumPy import some of their names at first use, which changes nothing.
        is_programs = origins.of(own.get("__name__")) is Origin.PROGRAM
        return name not in own and "__getattr__" in own and is_programs
    if found is MISSING:
        return name not in own and hasattr(kind, "__getattr__")
    if isinstance(found, property):
        return not issubclass(kind, Context)
    is_hidden = name in own and not isinstance(owner, type) and not inspect.isdatadescriptor(found)
    return inspect.isfunction(getattr(type(found), "__get__", None)) and not is_hidden


def own_attributes(owner: Any) -> Mapping[str, Any]:
    """An object's `__dict__`, if it has one."""
    kind = type(owner)
    lookup = object if inspect.isfunction(kind.__getattribute__) else kind
    try:
        return lookup.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return, call-arg]
    except (AttributeError, ReferenceError):
        return types.MappingProxyType({})


def matching(owner: Any, pattern: str) -> tuple[str, ...]:
    """The names of an object's own attributes that match a shell-style pattern."""
    return tuple(fnmatch.filter(own_attributes(owner), pattern))


def classes(owner: Any) -> tuple[type, ...]:
    """The classes in which an attribute is looked for."""
    kind = type(owner)
    return owner.__mro__[:-1] + kind.__mro__ if issubclass(kind, type) else kind.__mro__


def inherited(owner: Any, name: str) -> Any:
    """What an object's class has under a name."""
    for each in classes(owner):
        if name in (members := vars(each)):
            return members[name]
    return MISSING


def class_of(owner: Any, _: None) -> type:
    """An object's class."""
    return type(owner)


def entry(owner: dict[Any, Any], key: Any) -> Any:
    """A dict's value. A defaultdict does not gain one."""
    return dict.get(owner, key, MISSING)


def item(owner: Any, index: int) -> Any:
    """An item of a list, a tuple or an array."""
    try:
        return owner[index]
    except IndexError:
        return MISSING


def length(owner: Any, _: None) -> int:
    """A container's length."""
    return len(owner)


def items(owner: Any, base: Any) -> tuple[Any, ...]:
    """What a container holds, as the built-in class `base` sees it. For a dict, keys come first."""
    if issubclass(base, dict | types.MappingProxyType):
        return (*base.keys(owner), *base.values(owner))
    return tuple(base.__iter__(owner))


def itself(owner: Any, _: Any) -> Any:
    """The object, for a snapshot of all that is in it."""
    return owner


def elements(owner: Any, _: None) -> Any:
    """The memory of an array or a buffer, or a copy of it if that is a GPU's."""
    return borrow(owner, may_copy=True).read() if is_cuda_array(owner) else np.asarray(owner)


def objects(owner: Any, _: None) -> Any:
    """The shape and the elements of an array of Python objects."""
    array = np.asarray(owner)
    return array.shape, array.tolist()


def borrowed(tensor: Any, index: int) -> Any:
    """The array whose memory a tensor shares."""
    return tensor._described.leaves()[index].memory


def device(tensor: Any, _: None) -> Any:
    """The custom device that a tensor is on."""
    return tensor._described.device.custom


def cell(function: Any, index: int) -> Any:
    """A variable of an enclosing function."""
    try:
        return function.__closure__[index].cell_contents
    except ValueError:
        return MISSING


def referent(owner: Any, _: None) -> Any:
    """What a weak reference, a context variable, or a cached function of no arguments gives."""
    if isinstance(owner, contextvars.ContextVar):
        try:
            return owner.get()
        except LookupError:
            return MISSING
    return MISSING if hasattr(owner, "cache_info") and not owner.cache_info().currsize else owner()


def state(generator: Any, _: None) -> Any:
    """A random number generator's state, in a form that `==` compares."""
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, np.random.RandomState):
        return _flattened(generator.get_state(legacy=False))
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    bits = getattr(generator, "bit_generator", generator)
    return _flattened(bits.state), getattr(bits.seed_seq, "n_children_spawned", 0)


def _flattened(part: Any) -> Any:
    if isinstance(part, dict):
        return [*map(_flattened, part.values())]
    return part.tobytes() if isinstance(part, np.ndarray) else part
