"""Calls an op's kernel, and words its failure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.errors import RingleaderError, translate
from ringleader.core.ops import OpDef


def compute(op: OpDef, inputs: Sequence[Array], attributes: Mapping[str, Any]) -> Array:
    """Run a pure op. Call it with NumPy's warnings off: NaN and infinity are results."""
    return np.asarray(op.kernel(*inputs, **attributes))


def located(error: BaseException, op: str, device: str, site: str) -> RingleaderError:
    """Return `error` as it is stored and reported: with its op, its device and the user's line."""
    cause = translate(error)
    return cause.reworded(f"{op} on {device}, submitted at {site}: {cause}")
