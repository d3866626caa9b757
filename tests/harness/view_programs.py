"""Seeded random programs of views and writes, which run alike on NumPy's arrays and on tensors."""

import operator
import random

import numpy as np

SHAPE = (2, 3, 4)


def start(dtype=np.float64):
    values = np.arange(np.prod(SHAPE), dtype=np.float64).reshape(SHAPE)
    return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


def generate(seed, length=14, dtype=np.float64):
    """Return a function of a namespace and an array, which returns every array that is left.

    Each statement is linear, and is tried on NumPy first, so the program raises nothing.
    """
    rng, pool, statements = random.Random(seed), [start(dtype)], []
    while len(statements) < length:
        at = rng.choice([i for i, x in enumerate(pool) if x is not None])
        statement = rng.choice([_view, _view, _write, _write, _other])(rng, pool, at)
        if statement:
            statement(np, pool)
            statements.append(statement)

    def program(ns, x):
        arrays = [x]
        for statement in statements:
            statement(ns, arrays)
        return [each for each in arrays if each is not None]

    return program


def _key(rng, shape):
    def item(n):
        steps = [None, None, 2, -1]
        part = slice(rng.choice([None, 1]), rng.choice([None, -1]), rng.choice(steps))
        return rng.choice([part, slice(None), rng.randrange(-n, n) if n else part])

    key = [item(n) for n in shape[: rng.randint(0, len(shape))]]
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return (*key, ...)


def _shape(rng, size):
    first = rng.choice([n for n in range(1, size + 1) if size % n == 0] or [0])
    return rng.choice([(size,), (first, size // (first or 1)), (1, size)])


def _view(rng, pool, at):
    shape, ndim = pool[at].shape, pool[at].ndim
    key, axes = _key(rng, shape), tuple(rng.sample(range(ndim), ndim))
    new, axis = _shape(rng, pool[at].size), rng.randrange(ndim or 1)
    choices = [
        lambda ns, x: x[key],
        lambda ns, x: x[key],
        lambda ns, x: ns.permute_dims(x, axes),
        lambda ns, x: ns.reshape(x, new),
        lambda ns, x: ns.reshape(x, new),
        lambda ns, x: ns.expand_dims(x, axis=axis),
        lambda ns, x: ns.asarray(x),
        lambda ns, x: ns.real(x),
        lambda ns, x: ns.imag(x),
        lambda ns, x: ns.broadcast_to(x, (2, *shape)),
        # NumPy's copy would keep a transpose's order, and so have other reshapes as views.
        lambda ns, x: ns.reshape(x, shape, copy=True),
    ]
    if ndim:
        choices += [lambda ns, x: ns.flip(x, axis=axis), lambda ns, x: ns.moveaxis(x, axis, 0)]
    if ndim > 1 and 0 not in shape:
        choices += [
            lambda ns, x: x.mT,
            lambda ns, x: ns.unstack(x, axis=axis)[-1],
            lambda ns, x: next(iter(x)),
            lambda ns, x: ns.linalg.diagonal(x),
        ]
    if 1 in shape:
        choices.append(lambda ns, x: ns.squeeze(x, axis=shape.index(1)))
    make = rng.choice(choices)
    return lambda ns, arrays: arrays.append(make(ns, arrays[at]))


def _write(rng, pool, at):
    x = pool[at]
    if not x.flags.writeable:
        return None
    key, number = _key(rng, x.shape), rng.randint(-3, 3)
    picks = np.array([rng.random() < 0.5 for _ in range(x.size)]).reshape(x.shape) > 0
    update = rng.choice([operator.iadd, operator.isub])

    def partner(shape):
        fits = (i for i, y in enumerate(pool) if y is not None and y.shape == shape)
        return rng.choice([i for i in fits if np.can_cast(pool[i].dtype, x.dtype)] or [None])

    whole, part = partner(x.shape), partner(x[key].shape)

    def assign(ns, arrays):
        arrays[at][key] = number if part is None else arrays[part]

    def assign_masked(ns, arrays):
        arrays[at][picks] = number

    def in_place(ns, arrays):
        update(arrays[at], arrays[whole])

    def in_part(ns, arrays):
        arrays[at][key] *= number

    def rows(ns, arrays):
        for row in arrays[at]:
            row += number

    return rng.choice([assign, assign_masked, in_place, in_part, *[rows] * (x.ndim > 1)])


def _other(rng, pool, at):
    def drop(ns, arrays):
        arrays[at] = None

    def compute(ns, arrays):
        arrays.append(ns.reshape(arrays[at] * 2, arrays[at].shape, copy=True))

    alive = sum(x is not None for x in pool)
    return rng.choice([drop] * (alive > 1) + [compute] * (pool[at].ndim > 0) or [None])
