"""ParallelDevice: one program, run on each of several devices."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ringleader.client.devices.custom import CustomDevice, OpCall
from ringleader.client.dispatch import collectives, dispatcher, placement
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.inference import predict
from ringleader.client.dispatch.recording import function_op
from ringleader.client.dispatch.scopes import scope
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.tensors.tensor import Tensor, apply, asarray, tensor_of
from ringleader.client.tensors.variable import Variable, tensor_or_variable
from ringleader.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    PeerLostError,
    UnimplementedError,
)
from ringleader.core.ops.manipulation import identity
from ringleader.runtime.ops import collective_ops


class ParallelDevice(CustomDevice):
    """Runs each op on every component. Components may repeat, or be custom devices themselves.

    Numbers and NumPy arrays reach every component. A tensor must be `pack`ed first.
    """

    def __init__(self, devices: Iterable[Any], *, name: str | None = None) -> None:
        if isinstance(devices, str) or not isinstance(devices, Iterable):
            raise InvalidTypeError("a parallel device takes a list of devices")
        self._components = [placement.place([], device) for device in devices]
        if not self._components:
            raise InvalidArgumentError("a parallel device needs at least one component")
        super().__init__(name=name)

    @property
    def components(self) -> list[str]:
        """The components' full names, in order."""
        return list(self._components)

    def pack(self, tensors: Iterable[Any]) -> Tensor:
        """Make a parallel tensor of one for each component. Tensors are shared, and not moved."""
        if isinstance(tensors, Tensor) or not isinstance(tensors, Iterable):
            raise InvalidTypeError("pack takes a list with one tensor for each component")
        if len(given := list(tensors)) != len(self._components):
            raise InvalidArgumentError(
                f"{self.name} has {len(self._components)} components, not {len(given)}"
            )
        parts = [
            tensor_of(x) if isinstance(x, Tensor) else asarray(x, device=device)
            for x, device in zip(given, self._components, strict=True)
        ]
        if any(part.device is self._device for part in parts):
            raise InvalidArgumentError(f"a tensor that is on {self.name} cannot be packed again")
        packed = self.wrap(*parts)
        if scope.tapes:
            op = function_op("pack", lambda g: self.unpack(g[0]))
            dispatcher.recorded(op, [part._value for part in parts], {}, [packed._value], None)
        return packed

    def unpack(self, tensor: Tensor) -> list[Tensor]:
        """Return each component's tensor."""
        if isinstance(tensor, Variable) and not scope.tapes:
            return [*map(_read_if_alive, self.unwrap(Tensor(tensor._described)))]
        parts = self.unwrap(packed := tensor_of(tensor))
        if scope.tapes:
            # The tape must tell these from the tensors that were packed.
            with scope.changed(tapes=()):
                parts = [apply(identity, part, device=part.device) for part in parts]
            op = function_op("unpack", lambda g: [self.pack(g)])
            dispatcher.recorded(op, [packed._value], {}, [part._value for part in parts], None)
        return parts

    def all_reduce(
        self, tensor: Tensor, op: str = "sum", *, timeout: float | None = None
    ) -> Tensor:
        """Give every component the reduction over all, and over nested components too."""
        members = list(self._members(tensor))
        devices = [device for _, device in members]
        values = [dispatcher.move(part._value, device) for part, device in members]
        totals = collectives.run(collective_ops.all_reduce, values, devices, (op,), timeout)
        return self._repack(map(Tensor, totals))

    def device_ids(self) -> Tensor:
        """Return a parallel int32 scalar that is each component's position."""
        return self.pack([np.int32(index) for index in range(len(self._components))])

    def execute(self, op: OpCall, inputs: list[Tensor]) -> list[Tensor]:
        """Run the op on every component."""
        columns = [self._spread(op.name, index, x) for index, x in enumerate(inputs)]
        if op._op.access:
            # A write that one component would refuse must reach none.
            for row in zip(*columns, strict=True):
                predict(op._op, (x._value for x in row), op.attributes)
        with defer_waits():
            rows = [
                op(*(column[index] for column in columns), device=device)
                for index, device in enumerate(self._components)
            ]
        return [self.wrap(*parts) for parts in zip(*rows, strict=True)]

    def copy_on(self, tensor: Tensor) -> Tensor:
        """Refuse, since `pack` says what each component gets."""
        raise UnimplementedError(f"a tensor cannot be copied onto {self.name}: use pack")

    def copy_off(self, tensor: Tensor, device: str) -> Tensor:
        """Refuse, unless there is only one component."""
        if len(self._components) > 1:
            raise UnimplementedError(f"a tensor cannot be copied off {self.name}: use unpack")
        return self.unwrap(tensor)[0].to_device(device)

    def _spread(self, op: str, index: int, x: Tensor) -> Sequence[Tensor]:
        if (home := x._value.device) is None:
            return [x] * len(self._components)
        if home is not self._device:
            raise InvalidArgumentError(
                f"{op} runs on {self.name}, but its input {index} is on {home}: "
                "give each component its own with pack"
            )
        return self.unwrap(x)

    def _members(self, tensor: Tensor) -> Iterator[tuple[Tensor, Device]]:
        for part, device in zip(self.unpack(tensor), self._components, strict=True):
            if isinstance(device.custom, ParallelDevice):
                yield from device.custom._members(part)
            else:
                yield part, device

    def _repack(self, parts: Iterator[Tensor]) -> Tensor:
        inner = (device.custom for device in self._components)
        return self.pack(
            [
                each._repack(parts) if isinstance(each, ParallelDevice) else next(parts)
                for each in inner
            ]
        )


def _read_if_alive(cell: Tensor) -> Tensor:
    """A lost component's tensor raises only when it is used, so that the others can be saved."""
    try:
        return tensor_of(tensor_or_variable(cell._value))
    except PeerLostError:
        return cell
