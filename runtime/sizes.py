"""How many bytes an op is about to make, found before it makes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.core.dtypes import Array
from ringleader.core.ops import OpDef, Spec


def of_outputs(
    op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any], room: int
) -> list[int]:
    """Check the inputs' shapes, and return each output's size, or more if that too is in `room`."""
    specs = op.infer([Spec(x.dtype, x.shape) for x in inputs], attributes)

    def sizes(length: int) -> list[int]:
        return [Spec(d, tuple(length if n is None else n for n in s)).nbytes for d, s in specs]

    if op.max_length and sum(most := sizes(op.max_length(*inputs))) <= room:
        return most
    return sizes(op.length(*inputs, **attributes) if op.length else 0)
