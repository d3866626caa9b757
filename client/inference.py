"""Applies an op's rule on the client, once for each set of dtypes, shapes and attributes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.core import encoding
from ringleader.core.errors import InvalidArgumentError, RingleaderError, translate
from ringleader.core.ops import OpDef, Spec
from ringleader.proto.worker_pb2 import Op

MAX_OUTPUTS = MAX_INPUTS = 1 << 16
_TRIVIAL_BYTES = 4 << 10
_QUICK_BYTES = 64 << 10


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Prediction:
    """What an op will make, and what it will cost."""

    op: OpDef
    attributes: Mapping[str, Any]
    outputs: Sequence[Spec]
    # Some length depends on data.
    dynamic: bool
    # It is sure to take microseconds, so a worker need not wake a thread for it.
    trivial: bool = False
    # It is likely to take less time than starting a thread in this process would.
    quick: bool = False

    def encode(self, cpus: Sequence[int], site: str) -> Op:
        """Return the op's message, without its id and its inputs."""
        op = self.op
        return Op(
            name=op.name,
            attributes={key: encoding.encode_attribute(v) for key, v in self.attributes.items()},
            devices=cpus,
            site=site,
            trivial=self.trivial,
            sizes=() if self.trivial else [min(spec.nbytes, 2**64 - 1) for spec in self.outputs],
            dynamic=self.dynamic,
            module=op.module,
        )


@functools.lru_cache(maxsize=4096)
def template(prediction: Prediction, cpu: int, site: str) -> Op:
    """Encode an op once for all the times that a loop submits it."""
    return prediction.encode([cpu] * len(prediction.outputs), site)


@functools.lru_cache(maxsize=4096)
def predict(op: OpDef, attributes: tuple[tuple[str, Any], ...], *inputs: Spec) -> Prediction:
    """Return an op's outputs, or raise what is wrong with it."""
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
    quick = op.scales_down and size <= _QUICK_BYTES
    return Prediction(op, dict(attributes), outputs, dynamic, trivial, quick)
