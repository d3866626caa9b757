"""Applies an op's rule on the client, once for each set of dtypes, shapes and attributes."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ringleader.client.dispatch.values import Value
from ringleader.core import encoding
from ringleader.core.device_name import FIRST_GPU
from ringleader.core.errors import InvalidArgumentError, RingleaderError, translate
from ringleader.core.ops import OpDef, Spec
from ringleader.proto.worker_pb2 import Op

MAX_OUTPUTS = MAX_INPUTS = 1 << 16
_TRIVIAL_BYTES = 4 << 10
QUICK_BYTES = 64 << 10
_spec_of = operator.attrgetter("spec")


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Prediction:
    """What an op will make, and what it will cost."""

    op: OpDef
    attributes: Mapping[str, Any]
    outputs: Sequence[Spec]
    # Some length depends on data.
    dynamic: bool
    # Sure to take microseconds, so a worker need not wake a thread for it.
    trivial: bool = False
    # Likely to take less time than starting a thread would.
    quick: bool = False

    def encode(self, devices: Sequence[int], site: str) -> Op:
        """Return the op's message, without its id and its inputs."""
        op = self.op
        # A GPU compiles each kernel when it first runs, which may take seconds.
        trivial = self.trivial and max(devices, default=0) < FIRST_GPU
        return Op(
            name=op.name,
            attributes={key: encoding.encode_attribute(v) for key, v in self.attributes.items()},
            devices=devices,
            site=site,
            trivial=trivial,
            sizes=() if trivial else [min(spec.nbytes, 2**64 - 1) for spec in self.outputs],
            dynamic=self.dynamic,
            module=op.module,
            replaces=op.write is not None,
            donates=op.write == "donate",
        )


@functools.lru_cache(maxsize=4096)
def template(prediction: Prediction, device: int, site: str) -> Op:
    """Encode an op once for all the times that a loop submits it."""
    return prediction.encode([device] * len(prediction.outputs), site)


def predict(op: OpDef, inputs: Iterable[Value], attributes: Mapping[str, Any]) -> Prediction:
    """Return an op's outputs, or raise what is wrong with it."""
    # The cache would take a user's attribute 1 for True, and 0.0 for -0.0.
    infer = _infer if op.module else _infer_once
    return infer(op, tuple(attributes.items()), *map(_spec_of, inputs))


def predict_from(op: OpDef, *inputs: Spec) -> Prediction:
    """Like `predict`, for one of our own ops that has no attributes."""
    return _infer_once(op, (), *inputs)


def predict_collective(
    op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> list[Spec]:
    """Apply a collective's rule, and show each device's call if they do not fit."""
    try:
        return op.infer([value.spec for value in inputs], attributes)
    except RingleaderError as error:
        calls = zip(attributes["devices"], inputs, strict=True)
        listed = "".join(f"\n  {device}: {value.spec}" for device, value in calls)
        raise error.reworded(f"{op.name}: {error}{listed}") from None


def _infer(op: OpDef, attributes: tuple[tuple[str, Any], ...], *inputs: Spec) -> Prediction:
    try:
        for _, value in attributes:
            encoding.encode_attribute(value)
        outputs = op.infer(inputs, dict(attributes))
        if len(inputs) > MAX_INPUTS or len(outputs) > MAX_OUTPUTS:
            raise InvalidArgumentError(f"an op may have at most {MAX_INPUTS:,} inputs or outputs")
    except (ValueError, TypeError, IndexError, ArithmeticError, RingleaderError) as error:
        raise translate(error).reworded(f"{op.name}: {error}") from None
    specs = [*inputs, *outputs]
    dynamic = not all(spec.known for spec in specs)
    size = max((spec.nbytes for spec in specs), default=0) * max(1, len(specs) // 4)
    trivial = op.scales_down and size <= _TRIVIAL_BYTES and not dynamic
    quick = op.scales_down and size <= QUICK_BYTES
    return Prediction(op, dict(attributes), outputs, dynamic, trivial, quick)


_infer_once = functools.lru_cache(maxsize=4096)(_infer)
