"""LoggingDevice: the smallest custom device."""

import collections
import logging
from typing import Any

from ringleader.client.devices.custom import CustomDevice, OpCall
from ringleader.client.dispatch import placement
from ringleader.client.tensors.tensor import Tensor

_log = logging.getLogger("ringleader.device")


class LoggingDevice(CustomDevice):
    """Runs ops on `device`, and logs each at level INFO. `log` holds the last 1,000 lines."""

    def __init__(self, device: Any, *, name: str | None = None) -> None:
        self._inner = placement.place([], device)
        super().__init__(name=name)
        self._device.host = self._inner.host
        self.log: collections.deque[str] = collections.deque(maxlen=1000)

    def execute(self, op: OpCall, inputs: list[Tensor]) -> list[Tensor]:
        """Log the op, and run it on the inner device."""
        inner = [self.unwrap(x)[0] if x.device == self.name else x for x in inputs]
        self.log.append(f"{op.name}({', '.join(str(x._described.spec) for x in inputs)})")
        _log.info("%s on %s", self.log[-1], self._inner)
        return [self.wrap(output) for output in op(*inner, device=self._inner)]

    def copy_on(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the inner device, and wrap it."""
        return self.wrap(tensor.to_device(self._inner))

    def copy_off(self, tensor: Tensor, device: str) -> Tensor:
        """Unwrap a tensor, and copy it to `device`."""
        return self.unwrap(tensor)[0].to_device(device)
