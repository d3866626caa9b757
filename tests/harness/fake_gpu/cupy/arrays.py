"""Arrays, their copies to and from the host, and DLPack."""

import numpy as np

from cupy import quirks
from cupy.cuda import memory, runtime
from cupy.cuda.stream import ExternalStream, get_current_stream
from ringleader.core.arrays import dlpack
from ringleader.core.dtypes import is_bfloat16

_CPU, _CUDA = 1, 2  # DLDeviceType.


def check_dtype(dtype):
    if dtype.char not in "?bhilqBHILQefdFDV" and not is_bfloat16(dtype):
        raise ValueError(f"Unsupported dtype {dtype}")
    if not dtype.isnative:
        raise ValueError(f"Unsupported byte order in {dtype}")


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, elements, base=None, mem=None):
        check_dtype(elements.dtype)
        self._elements, self.base = (
            elements,
            base if base is None or base.base is None else base.base,
        )
        self._mem = mem or (memory.Memory(elements.nbytes) if base is None else base._mem)

    dtype = property(lambda self: self._elements.dtype)
    shape = property(lambda self: self._elements.shape)
    strides = property(lambda self: self._elements.strides)
    ndim = property(lambda self: self._elements.ndim)
    size = property(lambda self: self._elements.size)
    itemsize = property(lambda self: self._elements.itemsize)
    nbytes = property(lambda self: self._elements.nbytes)
    device = property(lambda self: runtime.Device(self._mem.device_id))
    data = property(lambda self: memory.MemoryPointer(self._mem, self._elements))
    flags = property(lambda self: _Flags(self))
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))
    real = property(lambda self: launch(np.real, self), lambda self, x: self.real.fill(x))
    imag = property(lambda self: launch(np.imag, self), lambda self, x: self.imag.fill(x))

    def get(self, stream=None, order="C", out=None, blocking=True):
        stream = stream or get_current_stream()
        out = np.empty(self.shape, self.dtype) if out is None else out
        self._check_like(out)
        with self.device:
            if not self.flags.c_contiguous:
                with stream:  # Where CuPy makes a contiguous copy.
                    pass
            if blocking:
                stream.synchronize()
                np.copyto(out, self._elements)
            else:
                stream.queue.put(lambda elements=self._elements: np.copyto(out, elements))
        return out

    def set(self, arr, stream=None):
        self._check_like(arr)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        stream = stream or get_current_stream()
        with self.device:
            stream.queue.put(lambda elements=self._elements: np.copyto(elements, arr))

    def _check_like(self, host):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"the host's array must be NumPy's, of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError("Shape mismatch")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        from cupy import functions

        others = (x for x in inputs if not isinstance(x, ndarray | np.ndarray))
        if any(hasattr(x, "__array_ufunc__") for x in others):
            return NotImplemented
        return functions.dispatch_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function, types, arguments, options):
        from cupy import functions

        return functions.dispatch(function, arguments, options)

    def __getitem__(self, key):
        items = key if isinstance(key, tuple) else (key,)
        # Where NumPy gives a scalar, CuPy gives a view with no axes.
        items = items if any(item is ... for item in items) else (*items, ...)
        return launch(quirks.getitem, self, items, waits=_has_mask(items))

    def __setitem__(self, key, value):
        launch(quirks.setitem, self, key if isinstance(key, tuple) else (key,), value, writes=self)

    def fill(self, value):
        self[...] = value

    def astype(self, dtype, order="K", copy=True):
        return launch(quirks.astype, self, dtype, order, copy=copy)

    def sort(self):
        self[...] = np.sort(self)

    def __len__(self):
        return len(self._elements)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __dlpack_device__(self):
        return _CUDA, self._mem.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (_CPU, 0):
            return dlpack.export(self.get(), max_version=max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("copy=True only supported for copy to CPU.")
        if stream != -1:
            ExternalStream(stream or 1).wait_event(get_current_stream().record())
        exported = self._elements.view(_Exported)
        exported.owner = self
        capsule = dlpack.export(exported, max_version=max_version)
        dlpack._tensor_in(capsule).device[:] = self.__dlpack_device__()
        return capsule


class _Exported(np.ndarray):
    """Keeps an array alive for as long as a capsule's consumer holds it."""


class _Flags:
    """CuPy has no others, and no read-only arrays."""

    def __init__(self, array):
        flags = array._elements.flags
        self.c_contiguous, self.f_contiguous = flags.c_contiguous, flags.f_contiguous
        self.owndata = array.base is None


def _has_mask(items):
    return any(isinstance(item, ndarray) and item.dtype == bool for item in items)


def _mapped(function, value):
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {name: _mapped(function, item) for name, item in value.items()}
    return function(value)


def launch(kernel, *arguments, writes=None, waits=False, **options):
    """Run a NumPy function as a kernel on the current stream.

    It `writes` one of its arguments, or else makes new arrays. It `waits` for the stream if their
    shapes depend on data.
    """
    given = []

    def elements_of(value):
        if isinstance(value, np.ndarray):
            raise TypeError(f"Unsupported type {type(value)}")
        if isinstance(value, ndarray):
            given.append(value)
            return value._elements
        return value

    arguments, options = _mapped(elements_of, (arguments, options))
    stream, foreign = (
        get_current_stream(),
        {x._mem.device_id for x in given} - {runtime.getDevice()},
    )
    if waits:
        stream.synchronize()

    def run():
        with np.errstate(all="ignore"):
            return kernel(*arguments, **options)

    def check_device():
        runtime.check(runtime.getDevice())
        if foreign:
            raise ValueError("The device where the array resides is different from the current one")

    if writes is not None:
        check_device()
        run() if stream.done else stream.queue.put(run)
        return writes

    def wrap(result):
        if not isinstance(result, np.ndarray | np.generic):
            return result
        for x in given:
            if result is x._elements:
                return x
            if result.base is not None and _owner(result) is _owner(x._elements):
                return ndarray(result, base=x)
        check_device()
        made.append(ndarray(np.require(result, requirements="WO")))
        return made[-1]

    # Behind other work, the kernel runs once now for its shapes, and again in its turn.
    made, is_behind, first = [], not stream.done, run()
    outputs = _mapped(wrap, tuple(first) if isinstance(first, tuple) else first)
    if is_behind and made and not waits:
        targets = [y._elements for y in (outputs if isinstance(outputs, list | tuple) else made)]
        for y in made:
            y._elements[...] = memory.GARBAGE

        def run_again():
            results = run()
            for target, y in zip(
                targets, results if outputs is not made[0] else [results], strict=True
            ):
                target[...] = y

        stream.queue.put(run_again)
    return outputs


def _owner(elements):
    return _owner(elements.base) if isinstance(elements.base, np.ndarray) else elements


def empty(shape, dtype=float, order="C"):
    check_dtype(dtype := np.dtype(dtype))
    mem = memory.Memory(int(np.prod(shape, dtype=object)) * dtype.itemsize)
    return ndarray(np.full(shape, memory.GARBAGE, dtype, order), mem=mem)


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        return launch(np.array, obj, dtype, copy=copy or None, order=order or "K")
    return ndarray(np.array(obj, dtype, order=order or "K"))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order)


def ascontiguousarray(a, dtype=None):
    return launch(np.ascontiguousarray, a, dtype)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


class _OnHost:
    """Offers a CUDA capsule to NumPy."""

    def __init__(self, capsule):
        dlpack._tensor_in(capsule).device[:] = _CPU, 0
        if dlpack._name_of(capsule) == (name := b"dltensor_versioned"):
            # CuPy ignores the read-only flag.
            dlpack._Versioned.from_address(dlpack._pointer_of(capsule, name)).flags = 0
        self._capsule = capsule

    def __dlpack__(self, **options):
        return self._capsule


def from_dlpack(array, *, copy=None):
    kind, device = array.__dlpack_device__()
    if kind != _CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    with runtime.Device(device):
        stream = get_current_stream().ptr or 1
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
    return ndarray(dlpack.import_from(_OnHost(capsule)), mem=memory.UnownedMemory(device))


def _method(name):
    return lambda self, *arguments, **options: launch(
        getattr(np.ndarray, name), self, *arguments, **options
    )


def _operator(ufunc):
    return (
        lambda self, other: ufunc(self, other),
        lambda self, other: ufunc(other, self),
        lambda self, other: ufunc(self, other, out=self),
    )


for _name in [
    "all",
    "any",
    "argmax",
    "argmin",
    "conj",
    "copy",
    "diagonal",
    "max",
    "mean",
    "min",
    "prod",
    "ravel",
    "reshape",
    "squeeze",
    "sum",
    "swapaxes",
    "transpose",
    "view",
]:
    setattr(ndarray, _name, _method(_name))
for _name in ("__bool__", "__int__", "__float__", "__complex__", "item", "tolist", "tobytes"):
    setattr(ndarray, _name, lambda self, name=_name: getattr(self.get(), name)())
for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}.items():
    for _prefix, _function in zip(("", "r", "i"), _operator(_ufunc), strict=True):
        setattr(ndarray, f"__{_prefix}{_name}__", _function)
for _name, _ufunc in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    setattr(ndarray, f"__{_name}__", _operator(_ufunc)[0])
for _name, _ufunc in {"neg": np.negative, "abs": np.absolute, "invert": np.invert}.items():
    setattr(ndarray, f"__{_name}__", lambda self, ufunc=_ufunc: ufunc(self))
