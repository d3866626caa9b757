"""A user's module of ops."""

import sys

import numpy as np

import ringleader as rl
import ringleader.array as xp

leaky = rl.register_op(
    "leaky",
    lambda x, slope: np.where(x > 0, x, slope * x),
    gradient=lambda g, y, x, slope: xp.where(x > 0, g, slope * g),
    attributes={"slope": 0.1},
)
signs = rl.register_op(
    "signs",
    lambda x: (x[x < 0], x[x > 0]),
    rule=lambda x: [(x.dtype, (None,))] * 2,
)
liar = rl.register_op("liar", lambda x: x[:1])
vandal = rl.register_op("vandal", lambda x: np.negative(x, out=x))
quitter = rl.register_op("quitter", lambda x: sys.exit(3))
