"""Random valid calls of each function of the array API standard.

Each entry takes a `Draw`, and returns the arguments and the options. Arrays are NumPy's.
"""

import numpy as np

BOOLS = ["bool"]
SIGNED, UNSIGNED = ["int8", "int16", "int32", "int64"], ["uint8", "uint16", "uint32", "uint64"]
INTS, REALS, COMPLEX = SIGNED + UNSIGNED, ["float32", "float64"], ["complex64", "complex128"]
FLOATS, ORDERED = REALS + COMPLEX, INTS + REALS
NUMBERS, ANY = INTS + FLOATS, BOOLS + INTS + FLOATS


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return self.pick(False, True)

    def dtype(self, names=ANY):
        return np.dtype(self.pick(*names))

    def shape(self, least=0, most=3, shortest=0):
        lengths = [n for n in (0, 1, 2, 2, 3, 3, 4, 5) if n >= shortest]
        return tuple(self.pick(*lengths) for _ in range(self.int(least, most)))

    def array(self, names=ANY, shape=None, low=-4, special=False, **limits):
        dtype, shape = self.dtype(names), self.shape(**limits) if shape is None else shape
        if dtype.kind in "biu":
            low = max(low, 0) if dtype.kind in "bu" else low
            return self.random.integers(low, 2 if dtype.kind == "b" else 5, shape).astype(dtype)
        real, imaginary = self.random.uniform(low, 4, (2, *shape))
        values = np.array(real + 1j * imaginary if dtype.kind == "c" else real, dtype)
        if special and dtype.kind == "f":
            odd = self.random.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0], shape)
            values = np.where(self.random.random(shape) < 0.3, odd, values).astype(dtype)
        return values

    def narrower(self, shape):
        """Return a shape that broadcasts to `shape`."""
        return tuple(self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :])

    def family(self, names):
        """Return those of `names` that the standard promotes together."""
        families = [BOOLS, SIGNED + UNSIGNED[:3], UNSIGNED, FLOATS]
        return self.pick(*filter(None, ([n for n in f if n in names] for f in families)))

    def pair(self, names, scalars=True, **limits):
        family, shape = self.family(names), self.shape()
        pair = [self.array(family, self.narrower(shape), **limits) for _ in range(2)]
        if scalars and self.flag():
            side = self.int(0, 1)
            pair[side] = self.array([pair[1 - side].dtype.name], (), **limits).item()
        return pair

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def axes(self, x, least=0):
        some = self.random.permutation(x.ndim)[: self.int(least, x.ndim)]
        return tuple(int(axis) - self.pick(0, x.ndim) for axis in some)

    def any_axes(self, x):
        return self.pick(None, self.axes(x), self.axis(x) if x.ndim else None)

    def matrices(self, names=FLOATS, square=True):
        m, n = self.int(1, 4), self.int(1, 4)
        x = self.array(names, (*self.shape(0, 2), m, m if square else n))
        return x + (20 * np.eye(*x.shape[-2:])).astype(x.dtype)

    def hermitian(self):
        x = self.matrices()
        return x @ x.conj().mT

    def slice(self, n):
        step = self.pick(None, 1, 2, -1, -2)
        last = max(n - 1, 0)
        bounds = (self.pick(None, self.int(-n, last)) for _ in range(2))
        return slice(*bounds, step)

    def index(self, x):
        if x.ndim and self.random.random() < 0.2:
            return self.array(BOOLS, x.shape[: self.int(1, x.ndim)])
        if x.size and x.ndim and self.random.random() < 0.3:
            shape = self.shape(1, 2)
            return tuple(self.random.integers(-n, n, self.narrower(shape) or (1,)) for n in x.shape)
        items = [self.int(-n, n - 1) if n and self.flag() else self.slice(n) for n in x.shape]
        if self.flag():
            items[(start := self.int(0, x.ndim)) : self.int(start, x.ndim)] = [...]
        return tuple(items)


def unary(names):
    return lambda d: ([d.array(names, special=True)], {})


def binary(names, **limits):
    return lambda d: (d.pair(names, **limits), {})


def reduction(names, shortest=0, **more):
    def call(d):
        x = d.array(names, shortest=shortest)
        extra = {key: d.pick(*choices) for key, choices in more.items()}
        return [x], {"axis": d.any_axes(x), "keepdims": d.flag(), **extra}

    return call


def with_array(make, names=ANY, **limits):
    """`make` gets the draw and an array, and returns the other arguments and the options."""

    def call(d):
        others, options = make(d, x := d.array(names, **limits))
        return [x, *others], options

    return call


def matrices(square=True, names=FLOATS, **more):
    return lambda d: ([d.matrices(names, square)], {k: d.pick(*v) for k, v in more.items()})


def _joined(d, stack):
    family, shape = d.family(ANY), d.shape(1 - stack)
    axis = d.int(-len(shape) - stack, len(shape) + stack - 1)
    shapes = [list(shape) for _ in range(d.int(1, 3))]
    for each in [] if stack else shapes:
        each[axis] = d.int(0, 3)
    return [[d.array(family, s) for s in shapes]], {"axis": axis if stack else d.pick(axis, None)}


def _matmul(d):
    family, (m, k, n), batch = d.family(NUMBERS), d.shape(3, 3), d.shape(0, 2)
    shapes = d.pick((k,), (*d.narrower(batch), m, k)), d.pick((k,), (*d.narrower(batch), k, n))
    return [d.array(family, shape) for shape in shapes], {}


def _vectors(d, length):
    family, batch = d.family(NUMBERS), d.shape(0, 2)
    if d.flag():
        return [d.array(family, (length, *batch)) for _ in range(2)], {"axis": -1 - len(batch)}
    return [d.array(family, (*d.narrower(batch), length)) for _ in range(2)], {}


def _tensordot(d):
    family, shared, left, right = d.family(NUMBERS), d.shape(0, 2), d.shape(0, 1), d.shape(0, 2)
    if d.flag():
        return [d.array(family, left + shared), d.array(family, shared + right)], {
            "axes": len(shared)
        }
    axes = tuple(range(len(shared))), tuple(-1 - i for i in range(len(shared)))
    return [d.array(family, shared + left), d.array(family, right + shared[::-1])], {"axes": axes}


def _solve(d):
    a = d.matrices()
    return [
        a,
        d.array(FLOATS, d.pick(a.shape[-1:], (*d.narrower(a.shape[:-2]), a.shape[-1], 2))),
    ], {}


def _repeat(d, x):
    axis = d.axis(x)
    counts = d.pick(d.int(0, 3), d.array(["int64"], (x.shape[axis],), low=0))
    return [counts], {"axis": d.pick(axis, None) if isinstance(counts, int) else axis}


def _take(d, x, along):
    axis = d.axis(x)
    shape = [*x.shape] if along else [0]
    shape[axis if along else 0] = d.int(0, 4)
    return [d.random.integers(-x.shape[axis], x.shape[axis], shape)], {"axis": axis}


def _diff(d, x):
    ends = {name: d.pick(None, x[::-1].copy()) for name in ("prepend", "append")}
    return [], {"axis": d.axis(x), "n": d.int(1, 3), **ends}


def _clip(d, x):
    bounds = (d.array([x.dtype.name], d.narrower(x.shape)) for _ in range(2))
    low, high = (d.pick(None, bound, d.array([x.dtype.name], ()).item()) for bound in bounds)
    return [], {
        "min": low,
        "max": np.asarray(high + 8)
        if isinstance(high, np.ndarray)
        else None
        if high is None
        else high + 8,
    }


def _transform(names):
    def options(d, x):
        norm = d.pick("backward", "ortho", "forward")
        return [], {"n": d.pick(None, d.int(1, 7)), "axis": d.axis(x), "norm": norm}

    return with_array(options, names, least=1, shortest=2)


def _transforms(names):
    def options(d, x):
        axes = d.pick(None, d.axes(x, least=1))
        lengths = axes and d.pick(None, tuple(d.int(2, 6) for _ in axes))
        return [], {"s": lengths, "axes": axes, "norm": d.pick("backward", "ortho", "forward")}

    return with_array(options, names, least=1, shortest=2)


def _cumulative(d, x):
    return [], {"axis": d.axis(x), "include_initial": d.flag(), "dtype": d.pick(None, x.dtype)}


def _sorting(d, x):
    return [], {"axis": d.axis(x), "descending": d.flag()}


def _position(d, x):
    return [], {"axis": d.pick(None, d.axis(x)), "keepdims": d.flag()}


def _like(d, x):
    return [], {"dtype": d.pick(None, d.dtype())}


def _each(names, call):
    return dict.fromkeys(names.split(), call)


NORMS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
CALLS = {
    **_each("acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p", unary(FLOATS)),
    **_each("log2 log10 reciprocal sin sinh sqrt tan tanh", unary(FLOATS)),
    **_each("abs conj isfinite isinf isnan negative positive real round", unary(NUMBERS)),
    **_each("sign square", unary(NUMBERS)),
    **_each("ceil floor trunc", unary(ORDERED)),
    **_each("unique_all unique_counts unique_inverse", unary(ANY)),
    "unique_values": unary(REALS),
    "imag": unary(COMPLEX),
    "signbit": unary(REALS),
    "logical_not": unary(BOOLS),
    "bitwise_invert": unary(BOOLS + INTS),
    **_each("add multiply subtract", binary(NUMBERS, special=True)),
    **_each("equal not_equal", binary(ANY, special=True)),
    **_each("greater greater_equal less less_equal maximum minimum", binary(ORDERED, special=True)),
    **_each("atan2 copysign hypot logaddexp nextafter", binary(REALS, special=True)),
    **_each("logical_and logical_or logical_xor", binary(BOOLS)),
    **_each("bitwise_and bitwise_or bitwise_xor", binary(BOOLS + INTS)),
    **_each("bitwise_left_shift bitwise_right_shift", binary(INTS, low=0)),
    **_each("floor_divide remainder", binary(ORDERED, low=1)),
    "divide": binary(FLOATS, special=True),
    "pow": binary(NUMBERS, low=0),
    "isin": lambda d: (d.pair(INTS), {"invert": d.flag()}),
    "where": lambda d: ([d.array(BOOLS, d.pick((), (1,))), *d.pair(ANY)], {}),
    "clip": with_array(_clip, ORDERED),
    "asarray": with_array(lambda d, x: ([], {"copy": d.pick(None, True)})),
    "from_dlpack": unary(ANY),
    "astype": with_array(lambda d, x: ([d.dtype(BOOLS + FLOATS)], {}), BOOLS + ORDERED),
    "arange": lambda d: ([d.int(-5, 5), d.pick(None, 7, 2.5), d.pick(1, -2, 3, 0.3)], {}),
    "linspace": lambda d: ([d.int(-3, 3), d.pick(1, 2.5, 1j), d.int(0, 5)], {"endpoint": d.flag()}),
    "eye": lambda d: (d.shape(1, 2), {"k": d.int(-3, 3), "dtype": d.pick(None, d.dtype())}),
    "full": lambda d: ([d.shape(), d.array(shape=()).item()], {}),
    **_each("ones zeros", lambda d: ([d.pick(3, d.shape())], {"dtype": d.pick(None, d.dtype())})),
    **_each("ones_like zeros_like", with_array(_like)),
    "empty": lambda d: ([(0, *d.shape())], {"dtype": d.dtype()}),
    "empty_like": with_array(_like, shape=(2, 0)),
    "full_like": with_array(lambda d, x: ([d.array([x.dtype.name], ()).item()], {})),
    "meshgrid": lambda d: (
        [d.array(["int8"], (n,)) for n in d.shape(1, 3)],
        {"indexing": d.pick("xy", "ij")},
    ),
    **_each("tril triu", with_array(lambda d, x: ([], {"k": d.int(-3, 3)}), least=2)),
    "broadcast_arrays": binary(ANY, scalars=False),
    "broadcast_to": lambda d: ([d.array(ANY, d.narrower(shape := d.shape())), shape], {}),
    "concat": lambda d: _joined(d, stack=False),
    "stack": lambda d: _joined(d, stack=True),
    "unstack": with_array(lambda d, x: ([], {"axis": d.axis(x)}), least=1),
    "expand_dims": with_array(lambda d, x: ([d.pick(d.int(-x.ndim - 1, x.ndim), (0, -1))], {})),
    "squeeze": with_array(lambda d, x: ([tuple(i for i in d.axes(x) if x.shape[i] == 1)], {})),
    "flip": with_array(lambda d, x: ([], {"axis": d.any_axes(x)})),
    "moveaxis": with_array(lambda d, x: ([d.axes(x, 2)[:2], d.axes(x, 2)[:2]], {}), least=2),
    "permute_dims": with_array(lambda d, x: ([d.axes(x, x.ndim)], {})),
    "matrix_transpose": with_array(lambda d, x: ([], {}), least=2),
    "reshape": with_array(lambda d, x: ([d.pick(x.shape[::-1], (-1,), (1, x.size))], {})),
    "repeat": with_array(_repeat, least=1),
    "roll": with_array(lambda d, x: ([d.int(-6, 6)], {"axis": d.any_axes(x) or None}), least=1),
    "tile": with_array(lambda d, x: ([d.shape()], {})),
    "take": with_array(lambda d, x: _take(d, x, along=False), least=1, shortest=1),
    "take_along_axis": with_array(lambda d, x: _take(d, x, along=True), least=1, shortest=1),
    **_each("argmax argmin", with_array(_position, ORDERED, least=1, shortest=1)),
    **_each("argsort sort", with_array(_sorting, ORDERED, least=1)),
    "nonzero": with_array(lambda d, x: ([], {}), least=1),
    "searchsorted": lambda d: (
        [x := d.array(SIGNED, (5,)), d.pick(2, d.array(SIGNED))],
        {"side": d.pick("left", "right"), "sorter": np.argsort(x)},
    ),
    **_each("all any count_nonzero", reduction(ANY)),
    **_each("max min", reduction(ORDERED, shortest=1)),
    **_each("sum prod", reduction(NUMBERS, dtype=[None, np.dtype("complex128")])),
    "mean": reduction(FLOATS),
    **_each("std var", reduction(REALS, shortest=2, correction=[0, 0.5])),
    **_each("cumulative_sum cumulative_prod", with_array(_cumulative, NUMBERS, least=1)),
    "diff": with_array(_diff, NUMBERS, least=1),
    **_each("matmul linalg.matmul", _matmul),
    **_each("tensordot linalg.tensordot", _tensordot),
    **_each("vecdot linalg.vecdot", lambda d: _vectors(d, d.int(0, 4))),
    "linalg.cross": lambda d: _vectors(d, 3),
    "linalg.outer": lambda d: ([d.array(SIGNED, (n,)) for n in d.shape(2, 2)], {}),
    "linalg.matrix_transpose": matrices(square=False),
    **_each("linalg.det linalg.inv linalg.slogdet linalg.eig linalg.eigvals", matrices()),
    **_each("linalg.eigh linalg.eigvalsh", lambda d: ([d.hermitian()], {})),
    "linalg.cholesky": lambda d: ([d.hermitian()], {"upper": d.flag()}),
    **_each("linalg.diagonal linalg.trace", matrices(False, NUMBERS, offset=[-5, -1, 0, 2])),
    **_each("linalg.pinv linalg.matrix_rank", matrices(square=False, rtol=[None, 0.9])),
    "linalg.matrix_norm": matrices(square=False, ord=NORMS, keepdims=[False, True]),
    "linalg.matrix_power": lambda d: ([d.matrices(), d.int(-3, 5)], {}),
    "linalg.qr": matrices(square=False, mode=["reduced", "complete"]),
    "linalg.solve": _solve,
    "linalg.svd": matrices(square=False, full_matrices=[False, True]),
    "linalg.svdvals": matrices(square=False),
    "linalg.vector_norm": reduction(FLOATS, shortest=1, ord=[0, 0.5, 3, *NORMS[2:]]),
    **_each("fft.fft fft.ifft fft.irfft fft.hfft", _transform(COMPLEX)),
    **_each("fft.rfft fft.ihfft", _transform(REALS)),
    **_each("fft.fftn fft.ifftn fft.irfftn", _transforms(COMPLEX)),
    "fft.rfftn": _transforms(REALS),
    **_each("fft.fftfreq fft.rfftfreq", lambda d: ([d.int(1, 9)], {"d": d.pick(1.0, 0.3)})),
    **_each(
        "fft.fftshift fft.ifftshift",
        with_array(lambda d, x: ([], {"axes": d.pick(None, d.axes(x, 1))}), FLOATS, least=1),
    ),
}
