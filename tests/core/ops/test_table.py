"""Every rule must predict what its kernel does, or a client would believe a wrong dtype."""

import itertools

import numpy as np
import pytest

from ringleader.core.ops import OPS, Spec
from ringleader.errors import InvalidArgumentError
from ringleader.runtime.execution import compute
from tests.harness.arrays import DTYPES, random_array

F4 = np.dtype("f4")
UNARY = [((2, 3),), ((),), ((0,),)]
BINARY = [((2, 3), (3,)), ((), ()), ((0, 1), (4,))]
EXAMPLES = {
    "matmul": [
        (s, {}) for s in [((2, 3), (3, 4)), ((3,), (3,)), ((5, 2, 3), (3,)), ((3,), (4, 3, 2))]
    ],
    "linalg.inv": [(((3, 3),), {}), (((2, 3, 3),), {})],
    "reshape": [(((2, 3),), {"shape": (-1, 2)}), (((),), {"shape": (1, 1)})],
    "astype": [(((2,),), {"dtype": dtype}) for dtype in DTYPES],
    "identity": [(shapes, {}) for shapes in UNARY],
    "sum": [
        (((2, 3, 4),), {"axis": axis, "dtype": dtype, "keepdims": keepdims})
        for axis in (None, (), (-1, 0))
        for dtype in (None, F4)
        for keepdims in (True, False)
    ],
    "full": [(((),), {"shape": (2, 0)}), (((),), {"shape": ()})],
    "eye": [((), {"shape": (2, 3), "k": 1, "dtype": dtype}) for dtype in DTYPES],
    "arange": [
        ((), {"start": a, "stop": b, "step": step, "dtype": F4})
        for a, b, step in [(0, 5, 2), (1.0, 1.3, 0.1), (5, 0, 1), (5, 0, -2), (0, 2**60 + 1, 2**59)]
    ],
}


@pytest.mark.parametrize(
    "name", [n for n, op in OPS.items() if not op.stateful and n != "linspace"]
)
def test_rules_agree_with_kernels(name):
    op, checked = OPS[name], 0
    unary = getattr(op.kernel, "nin", 2) == 1
    for shapes, attributes in EXAMPLES.get(name) or [(s, {}) for s in (UNARY if unary else BINARY)]:
        for dtypes in itertools.product(DTYPES, repeat=len(shapes)):
            inputs = [random_array(1, *layout) for layout in zip(shapes, dtypes, strict=True)]
            inputs = [x if x.dtype.kind not in "biu" else np.ones_like(x) for x in inputs]
            try:
                expected = op.rule(*(Spec(x.dtype, x.shape) for x in inputs), **attributes)
            except InvalidArgumentError:
                continue
            with np.errstate(all="ignore"):
                result = compute(op, inputs, attributes)
            assert Spec(result.dtype, result.shape) == expected, (dtypes, shapes, attributes)
            checked += 1
    assert checked
