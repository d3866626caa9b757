"""CustomDevice: the base of devices that intercept their ops and hand them on to real ones."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import InterceptingDevice
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.operation import FOREVER
from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.tensor import Tensor, apply, apply_all
from ringleader.core.deadline import Deadline
from ringleader.core.device_name import LOCAL_TASK, DeviceName
from ringleader.core.dtypes import Array, DType, as_dtype
from ringleader.core.errors import InternalError, InvalidArgumentError, UnimplementedError
from ringleader.core.ops import Dims, OpDef, Spec
from ringleader.core.ops.manipulation import identity
from ringleader.core.text import listing, quoted

_numbers = itertools.count()


class CustomValue(Value):
    """A tensor of a custom device, made of `parts` that are on other devices."""

    def __init__(
        self, device: Device, parts: Sequence[Value], dtype: DType | None, shape: Dims | None
    ) -> None:
        self.device = device
        self.parts = parts
        self._dtype, self._shape = dtype, shape

    @property
    def dtype(self) -> DType:
        """See `Value.dtype`."""
        return self.parts[0].dtype if self._dtype is None else self._dtype

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        """The dtype and shape. A length on which the parts differ is None."""
        if self._shape is not None:
            return Spec(self.dtype, self._shape)
        shapes = {part.spec.shape for part in self.parts}
        if len(set(map(len, shapes))) > 1:
            raise UnimplementedError(f"shapes {listing(shapes)} have no number of axes in common")
        lengths = map(set, zip(*shapes, strict=True))
        return Spec(self.dtype, tuple(each.pop() if len(each) == 1 else None for each in lengths))

    def leaves(self) -> list[Value]:
        """See `Value.leaves`."""
        return [leaf for part in self.parts for leaf in part.leaves()]

    def with_leaves(self, leaves: Iterator[Value]) -> Value:
        """See `Value.with_leaves`."""
        parts = [part.with_leaves(leaves) for part in self.parts]
        return CustomValue(self.device, parts, self._dtype, self._shape)

    def settle(self) -> Spec:
        """See `Value.settle`."""
        for part in self.parts:
            part.settle()
        return self.spec

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """See `Value.read`."""
        copy: Value = self.device.copy(self, self.device.devices.local)
        return copy.read(deadline)

    def describe(self) -> str:
        """See `Value.describe`."""
        return f"on {self.device} of [{'; '.join(part.describe() for part in self.parts)}]"


@dataclasses.dataclass(frozen=True)
class OpCall:
    """An op with its attributes, as a custom device receives it."""

    name: str
    attributes: Mapping[str, Any]
    _op: OpDef = dataclasses.field(repr=False)

    def __call__(self, *inputs: Any, device: Any = None) -> list[Tensor]:
        """Run the op on other tensors, and return all of its outputs."""
        return apply_all(self._op, *inputs, device=device, **self.attributes)


class _Entered(threading.local):
    def __init__(self) -> None:
        self.blocks: list[contextlib.AbstractContextManager[None]] = []


class CustomDevice:
    """A device of the default context whose ops go to `execute`. `with device:` places ops on it.

    A subclass defines `execute`, and `copy_on` and `copy_off` if its tensors can be copied. They
    run outside every scope and tape. Its tensors are made of others, by `wrap`. `name` is a full
    device name, and by default a new one.
    """

    def __init__(self, *, name: str | None = None) -> None:
        name = f"{LOCAL_TASK}/device:CUSTOM:{next(_numbers)}" if name is None else name
        if None in vars(parts := DeviceName.parse(name)).values():
            raise InvalidArgumentError(
                f"{quoted(name)} is not a full name, such as {LOCAL_TASK}/device:CUSTOM:0"
            )
        self._device = _Adapter(devices := placement.current_devices(), str(parts))
        self._device.custom, self._device.host = self, devices.local
        devices.add_custom(self._device)
        self._entered = _Entered()

    @property
    def name(self) -> str:
        """The device's full name."""
        return self._device

    def execute(self, op: OpCall, inputs: list[Tensor]) -> Sequence[Tensor]:
        """Run an op and return its outputs. Inputs from other devices arrive uncopied.

        `op` has a `name` and `attributes`, and `op(*tensors, device=)` runs it elsewhere.
        """
        raise UnimplementedError(f"{self.name} runs no ops")

    def copy_on(self, tensor: Tensor) -> Tensor:
        """Return another device's tensor as one of this device's."""
        raise UnimplementedError(f"a tensor cannot be copied onto {self.name}")

    def copy_off(self, tensor: Tensor, device: str) -> Tensor:
        """Return one of this device's tensors on a real device."""
        raise UnimplementedError(f"a tensor cannot be copied off {self.name}")

    def wrap(self, *parts: Tensor, dtype: Any = None, shape: Dims | None = None) -> Tensor:
        """Make a tensor of this device. By default its dtype and shape are those of its parts."""
        values = [*map(own_value, parts)]
        if dtype is None and len({value.dtype for value in values}) != 1:
            raise InvalidArgumentError(f"dtypes {listing(v.dtype for v in values)} are not one")
        dtype = None if dtype is None else as_dtype(dtype)
        shape = None if shape is None else tuple(shape)
        return Tensor(CustomValue(self._device, values, dtype, shape))

    def unwrap(self, tensor: Tensor) -> list[Tensor]:
        """Return the parts that `wrap` was given."""
        value = own_value(tensor)
        if not isinstance(value, CustomValue) or value.device is not self._device:
            raise InvalidArgumentError(f"a tensor on {Tensor(value).device} is not on {self.name}")
        return [*map(Tensor, value.parts)]

    def _upload(self, source: Any, dtype: DType | None) -> Value | None:
        """See `InterceptingDevice.upload`."""
        return None

    def __enter__(self) -> Self:
        block = scope.changed(device=self._device)
        block.__enter__()
        self._entered.blocks.append(block)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.blocks.pop().__exit__(None, None, None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class _Adapter(InterceptingDevice):
    """Passes the dispatcher's values to a user's device as tensors."""

    custom: CustomDevice

    def execute(
        self, op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> list[Value]:
        with outside():
            outputs = self.custom.execute(OpCall(op.name, attributes, op), [*map(Tensor, inputs)])
        if not isinstance(outputs, list | tuple) or not (op.many_outputs or len(outputs) == 1):
            raise InternalError(f"{self.custom!r} must return a list with each output of {op.name}")
        return [*map(value_of, outputs)]

    def copy(self, value: Value, target: Device) -> Value:
        with outside():
            if target is self:
                return value_of(self.custom.copy_on(Tensor(value)))
            off = self.custom.copy_off(Tensor(value), target)
            # A value of its own, so that a tape can tell the copy from the part.
            return apply(identity, off, device=target)._value

    def upload(self, source: Any, dtype: DType | None) -> Value | None:
        return self.custom._upload(source, dtype)


def own_value(tensor: Tensor) -> Value:
    """Return a tensor's value. A trace captures it whole, so that a tape can tell what it was."""
    value, trace = value_of(tensor), scope.trace
    return trace.own(value) if trace else value


def outside() -> contextlib.AbstractContextManager[None]:
    """Leave every scope and tape for a block, as a device does to run its own ops."""
    return scope.changed(device=None, policy="silent", tapes=())
