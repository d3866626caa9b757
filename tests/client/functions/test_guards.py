"""A traced function follows what it read from outside, and nothing else."""

import cProfile
import gc
import subprocess
import sys
import textwrap
import types
import weakref

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.functions.function import MAX_VARIANTS
from tests.harness.processes import servers

PRELUDE = """
import collections, contextlib, contextvars, copy, dataclasses, datetime, decimal, enum, fractions
import functools, io, itertools, logging, operator, os, random, threading, time, types, weakref
from types import SimpleNamespace as NS
import queue, re
import numpy as np, ringleader as rl, ringleader.array as xp

class Box:
    def __init__(self, **members):
        vars(self).update(members)

class Layer:
    def __init__(self, rate=1.0):
        self.rate, self.steps, self.history = rate, 0, []
    def __call__(self, x):
        return x * self.rate
    def apply(self, x):
        return x * self.rate
    @property
    def twice(self):
        return 2 * self.rate

class Slots:
    __slots__ = ("rate", "steps")
    def __init__(self):
        self.rate, self.steps = 1.0, 0

class Mode(enum.Enum):
    A, B = 1, 2

def over(value):
    def f(x):
        return x * value
    def put(new):
        nonlocal value
        value = new
    return f, put
"""


def program(source):
    """Return the namespace of a program that defines `f(x)`, with `traced` and its `traces`."""
    module = types.ModuleType("program")
    exec(PRELUDE + textwrap.dedent(source), vars(module))
    module.traces = traces = []

    def counted(x):
        traces.append(1)
        return module.f(x)

    module.traced = rl.function(counted)
    return vars(module)


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


# A program, a change that `f` reads, and one that it does not.
CHANGES = {
    "global": ("r = 1.0; f = lambda x: x * r", "r = 2.0", "other = 1; r = float('1')"),
    "signed zero": ("r = 0.0; f = lambda x: x * r", "r = -0.0", ""),
    "nan": ("r = float('nan'); f = lambda x: x * r", "r = 1.0", "r = float('nan')"),
    "int to float": ("r = 1; f = lambda x: xp.asarray(r)", "r = 1.0", ""),
    "NumPy scalar": ("r = np.float32(1); f = lambda x: x * r", "r += 1", "r = np.float32(1)"),
    "string": ("m = 'a'; f = lambda x: x if m.startswith('a') else -x", "m = 'b'", ""),
    "None": ("m = None; f = lambda x: x if m is None else x * m", "m = 3", ""),
    "enum": ("m = Mode.A; f = lambda x: x if m is Mode.A else -x", "m = Mode.B", ""),
    "enum's value": ("m = Mode.A; f = lambda x: x * m.value", "m = Mode.B", ""),
    "fraction": ("r = fractions.Fraction(1, 2); f = lambda x: x * float(r)", "r *= 3", ""),
    "decimal": ("r = decimal.Decimal(1); f = lambda x: x * float(r)", "r *= 3", ""),
    "dtype": ("d = np.dtype('f4'); f = lambda x: xp.astype(x, d)", "d = np.dtype('i8')", ""),
    "pattern": (
        "p = re.compile('a'); f = lambda x: x * bool(p.match('a'))",
        "p = re.compile('b')",
        "",
    ),
    "slice": ("s = slice(1); f = lambda x: x[s]", "s = slice(2)", ""),
    "shadowed builtin": ("f = lambda x: abs(x)", "abs = operator.neg", ""),
    "closure": ("f, put = over(1.0)", "put(2.0)", "over(1.0)[1](5.0)"),
    "helper's closure": ("g, put = over(1.0); f = lambda x: g(x) + 1", "put(2.0)", ""),
    "closures in a list": (
        "pairs = [over(1.0), over(2.0)]; gs = [g for g, _ in pairs]\n"
        "f = lambda x: sum(g(x) for g in gs)",
        "pairs[1][1](5.0)",
        "",
    ),
    "default": ("c = {'r': 1}; f = lambda x, c=c: x * c['r']", "c['r'] = 2", "c['n'] = 1"),
    "new default": ("f = lambda x, r=1: x * r", "f.__defaults__ = (2,)", ""),
    "keyword default": ("f = lambda x, *, r=1: x * r", "f.__kwdefaults__['r'] = 2", ""),
    "function": ("g = xp.sin; f = lambda x: g(x)", "g = xp.cos", ""),
    "ufunc": ("g = np.sin; f = lambda x: x * g(1.0)", "g = np.cos", ""),
    "function's code": ("f = lambda x: x", "f.__code__ = (lambda x: -x).__code__", ""),
    "function's attribute": ("f = lambda x: x * f.r; f.r = 1", "f.r = 2", "f.n = 1"),
    "module": ("m = types.ModuleType('m'); m.r = 1; f = lambda x: x * m.r", "m.r = 2", "m.n = 1"),
    "globals()": ("r = 1; f = lambda x: x * globals()['r']", "r = 2", "n = 1"),
    "eval": ("r = 1; f = lambda x: x * eval('r')", "r = 2", ""),
    "attribute": ("o = Layer(); f = lambda x: x * o.rate", "o.rate = 2.0", "o.steps += 1"),
    "method": ("o = Layer(); f = o.apply", "o.rate = 2.0", "o.history.append(1)"),
    "callable": ("f = Layer()", "f.rate = 2.0", "f.steps += 1"),
    "new object": ("o = Layer(); f = lambda x: o(x)", "o = Layer(2.0)", ""),
    "new method": ("o = Layer(); f = lambda x: o.apply(x)", "Layer.apply = lambda s, x: -x", ""),
    "new __call__": ("o = Layer(); f = lambda x: o(x)", "Layer.__call__ = lambda s, x: -x", ""),
    "hidden method": ("o = Layer(); f = lambda x: o.apply(x)", "o.apply = lambda x: -x", ""),
    "property": ("o = Layer(); f = lambda x: x * o.twice", "o.rate = 2.0", "o.steps += 1"),
    "slots": ("o = Slots(); f = lambda x: x * o.rate", "o.rate = 2.0", "o.steps += 1"),
    "class": ("Box.r = 1; o = Box(); f = lambda x: x * o.r", "Box.r = 2", "Box.n = 1"),
    "class, hidden": ("Box.r = 1; o = Box(); f = lambda x: x * o.r", "o.r = 2", ""),
    "class of a new object": ("Box.r = 1; f = lambda x: x * Box().r", "Box.r = 2", "Box.n = 1"),
    "type()": ("Box.r = 1; o = Box(r=5); f = lambda x: x * type(o).r", "Box.r = 2", ""),
    "class method": (
        "class A:\n r = 1\n g = classmethod(lambda c, x: x * c.r)\nf = lambda x: A.g(x)",
        "A.r = 2",
        "A.n = 1",
    ),
    "super": (
        "class A(Layer):\n def apply(self, x): return super().apply(x) + 1\no = A(); f = o.apply",
        "o.rate = 2.0",
        "o.steps += 1",
    ),
    "super's method": (
        "class A(Layer):\n def apply(self, x): return super().apply(x) + 1\nf = A().apply",
        "Layer.apply = lambda s, x: -x",
        "",
    ),
    "dataclass": (
        "o = dataclasses.make_dataclass('C', ['r', 'n'])(1, 0); f = lambda x: x * o.r",
        "o.r = 2",
        "o.n = 1",
    ),
    "asdict": (
        "o = dataclasses.make_dataclass('C', ['r'])(1)\n"
        "f = lambda x: x * dataclasses.asdict(o)['r']",
        "o.r = 2",
        "",
    ),
    "named tuple": (
        "o = collections.namedtuple('P', 'r n')(1, 0); f = lambda x: x * o.r",
        "o = o._replace(r=2)",
        "o = o._replace(n=1)",
    ),
    "deep": (
        "o = NS(a={'b': [NS(r=1, n=0)], 'n': 0}); f = lambda x: x * o.a['b'][0].r",
        "o.a['b'][0].r = 2",
        "o.a['n'] = o.a['b'][0].n = 1; o.a['b'].append(0)",
    ),
    "alias": (
        "o = NS(c={'r': 1})\ndef f(x):\n c = o.c\n return x * c['r']",
        "o.c['r'] = 2",
        "o.c['n'] = 1",
    ),
    "alias of a global": (
        "c = {'r': 1}\ndef f(x):\n d = c\n return x * d['r']",
        "c['r'] = 2",
        "c['n'] = 1",
    ),
    "either": ("a, b = Layer(), Layer(); f = lambda x: x * (a or b).rate", "a.rate = 2.0", ""),
    "two that were one": ("a = b = Layer(); f = lambda x: a(x) + b(x)", "b = Layer(2.0)", ""),
    "two lists that were one": ("a = b = [1]; f = lambda x: x * a[0] + b[0]", "b = [2]", ""),
    "argument": (
        "c = {'r': 1}; g = lambda x, c: x * c['r']; f = lambda x: g(x + 1, c=c)",
        "c['r'] = 2",
        "c['n'] = 1",
    ),
    "reassigned argument": (
        "o = Box(inner=Layer())\ndef g(x, o):\n o = o.inner\n return x * o.rate\n"
        "f = lambda x: g(x, o)",
        "o.inner.rate = 2.0",
        "o.inner.steps = 1",
    ),
    "returned": ("o = Layer(); g = lambda: o; f = lambda x: x * g().rate", "o.rate = 2.0", ""),
    "get": ("c = {}; f = lambda x: x * c.get('r', 1)", "c['r'] = 2", "c['n'] = 1"),
    "in": ("c = {}; f = lambda x: x * ('r' in c)", "c['r'] = 2", "c['n'] = 1"),
    "in a set": ("c = {'a'}; f = lambda x: x * ('r' in c)", "c.add('r')", ""),
    "key": ("c = {'a': 1, 'b': 2}; k = 'a'; f = lambda x: x * c[k]", "k = 'b'", "c['b'] = 3"),
    "enum as a key": ("c = {Mode.A: 1}; f = lambda x: x * c[Mode.A]", "c[Mode.A] = 3", ""),
    "**": ("c = {'r': 1}; g = lambda x, r: x * r; f = lambda x: g(x, **c)", "c['r'] = 2", ""),
    "values": ("c = {'a': 1}; f = lambda x: x * sum(c.values())", "c['b'] = 2", ""),
    "order": (
        "c = collections.OrderedDict(a=1, b=2); f = lambda x: x * [*c.values()][0]",
        "c.move_to_end('a')",
        "",
    ),
    "length": ("c = [1]; f = lambda x: x * len(c)", "c.append(1)", "c[0] = 5"),
    "last": ("c = [1]; f = lambda x: x * c[-1]", "c.append(2)", "c.insert(0, 7)"),
    "list": ("c = [1.0, 2.0]; f = lambda x: x * xp.asarray(c)", "c[1] = 3.0", ""),
    "deque": ("c = collections.deque([1], 1); f = lambda x: x * sum(c)", "c.append(2)", ""),
    "ChainMap": (
        "d = {'r': 1}; c = collections.ChainMap(d); f = lambda x: x * c['r']",
        "d['r'] = 2",
        "",
    ),
    "mapping proxy": (
        "d = {'r': 1}; c = types.MappingProxyType(d); f = lambda x: x * c['r']",
        "d['r'] = 2",
        "",
    ),
    "dict with attributes": (
        "class D(dict): __getattr__ = dict.__getitem__\nc = D(r=1); f = lambda x: x * c.r",
        "c['r'] = 2",
        "",
    ),
    "__getattr__": (
        "class P(Box):\n def __getattr__(self, name): return getattr(self.inner, name)\n"
        "o = P(inner=Layer()); f = lambda x: x * o.rate",
        "o.inner.rate = 2.0",
        "o.inner.steps = 1",
    ),
    "__getattribute__": (
        "class P(Box):\n def __getattribute__(s, n): return object.__getattribute__(s, n)\n"
        "o = P(r=1); f = lambda x: x * o.r",
        "o.r = 2",
        "",
    ),
    "descriptor": (
        "class D(Box):\n def __get__(self, o, kind): return self.r\n"
        "d = Box.r2 = D(r=1); o = Box(); f = lambda x: x * o.r2",
        "d.r = 2",
        "",
    ),
    "operator": (
        "class A(Box):\n def __radd__(self, n): return n + self.r\n"
        "o = A(r=1); f = lambda x: x * (1 + o)",
        "o.r = 2",
        "o.n = 1",
    ),
    "layers": (
        "ls = [Layer(), Layer()]\ndef f(x):\n for l in ls: x = x * l.rate\n return x",
        "ls[1].rate = 2.0",
        "ls[1].steps += 1",
    ),
    "another layer": (
        "ls = [Layer(2.0)]\ndef f(x):\n for l in ls: x = l(x)\n return x",
        "ls.append(ls[0])",
        "ls[0].steps += 1",
    ),
    "generator": (
        "o = Layer()\ndef g():\n yield 1\n yield o.rate\nf = lambda x: x * sum(g())",
        "o.rate = 2.0",
        "",
    ),
    "getattr": ("o = Layer(); f = lambda x: x * getattr(o, 'r', 1)", "o.r = 2", "o.steps = 1"),
    "hasattr": (
        "ls = [Layer()]; f = lambda x: x * sum(hasattr(l, 'bias') for l in ls)",
        "ls[0].bias = 1",
        "ls[0].steps = 1",
    ),
    "computed name": (
        "o = Layer(); f = lambda x: x * sum(getattr(o, n) for n in ['rate'])",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "formatted name": (
        "o = Box(w0=1, w1=1, n=0); f = lambda x: x * sum(getattr(o, f'w{i}') for i in range(2))",
        "o.w1 = 2",
        "o.n = 1",
    ),
    "formatted name, absent": (
        "o = Box(w0=1); f = lambda x: x * sum(getattr(o, 'w' + str(i), 0) for i in range(2))",
        "o.w1 = 2",
        "o.n = 1",
    ),
    "any name": ("o = Layer(); f = lambda x: x * getattr(o, 'RATE'.lower())", "o.rate = 2.0", ""),
    "vars": ("o = Layer(); f = lambda x: x * vars(o)['rate']", "o.rate = 2.0", "o.steps = 1"),
    "vars of each": (
        "ls = [Box(r=1)]; f = lambda x: x * sum(d['r'] for d in map(vars, ls))",
        "ls[0].r = 2",
        "",
    ),
    "attrgetter": (
        "o = Layer(); f = lambda x: x * operator.attrgetter('rate')(o)",
        "o.rate = 2.0",
        "",
    ),
    "format": ("o = Box(r=1); f = lambda x: x * int('{0.r}'.format(o))", "o.r = 2", ""),
    "equal namespaces": ("a, b = NS(r=1), NS(r=1); f = lambda x: x * (a == b)", "b.r = 2", ""),
    "copy": ("o = copy.copy(Layer()); f = lambda x: copy.copy(o)(x)", "o.rate = 2.0", ""),
    "deepcopy": (
        "o = copy.copy(Layer()); f = lambda x: copy.deepcopy(o).apply(x)",
        "o.rate = 2.0",
        "",
    ),
    "match": (
        "o = Layer()\ndef f(x):\n match o:\n  case Layer(rate=r): return x * r",
        "o.rate = 2.0",
        "",
    ),
    "try": (
        "o = Box()\ndef f(x):\n try: return x * o.r\n except AttributeError: return x",
        "o.r = 2",
        "o.n = 1",
    ),
    "partial": (
        "c = {'r': 1}; f = functools.partial(lambda c, x: x * c['r'], c)",
        "c['r'] = 2",
        "c['n'] = 1",
    ),
    "partial's keyword": (
        "f = functools.partial(lambda x, r: x * r, r=1)",
        "f.keywords['r'] = 2",
        "",
    ),
    "partial of ours": ("a = np.ones(2); f = functools.partial(xp.add, a)", "a[0] = 2", ""),
    "cached function": (
        "g = functools.cache(lambda: Layer()); g(); f = lambda x: x * g().rate",
        "g().rate = 2.0",
        "g().steps = 1",
    ),
    "singledispatch": (
        "f = functools.singledispatch(lambda x: x); g, put = over(1.0); f.register(rl.Tensor, g)\n"
        "f(xp.ones(2))",
        "put(2.0)",
        "",
    ),
    "context manager": (
        "o = Layer()\n@contextlib.contextmanager\ndef g(): yield o.rate\n"
        "def f(x):\n with g() as r: return x * r",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "swapped for a while": (
        "o = Box(a=Layer(), b=Layer())\ndef swap(): o.a, o.b = o.b, o.a\n"
        "def f(x):\n swap(); y = x * o.a.rate; swap(); return y",
        "o.b.rate = 2.0",
        "",
    ),
    "key changed for a while": (
        "o = Box(k='a'); c = {'a': 1, 'b': 1}\n"
        "def f(x):\n o.k = 'b'; y = x * c[o.k]; o.k = 'a'; return y",
        "c['b'] = 2",
        "",
    ),
    "pushed for a while": (
        "o = Layer(); c = [Layer()]\n"
        "def f(x):\n c.append(o); y = x * c[-1].rate; del c[-1]; return y",
        "o.rate = 2.0",
        "",
    ),
    "weak reference": ("o = Layer(); w = weakref.ref(o); f = lambda x: w()(x)", "o.rate = 2.0", ""),
    "weak proxy": (
        "o = Layer(); w = weakref.proxy(o); f = lambda x: x * w.rate",
        "o.rate = 2.0",
        "",
    ),
    "thread local": ("o = threading.local(); o.r = 1; f = lambda x: x * o.r", "o.r = 2", "o.n = 1"),
    "context variable": (
        "v = contextvars.ContextVar('v', default=1); f = lambda x: x * v.get()",
        "v.set(2)",
        "",
    ),
    "array": ("a = np.ones(2); f = lambda x: x * a", "a = a + 1", "a = a.copy()"),
    "array in place": ("a = np.ones(2); f = lambda x: x * a", "a[1] = 2", ""),
    "array's base": ("b = np.ones(4); a = b[::2]; f = lambda x: x * a", "b[2] = 2", "b[1] = 2"),
    "array's method": ("a = np.ones(2); f = lambda x: x * a.sum()", "a[1] = 2", ""),
    "array's row": ("a = np.ones((2, 2)); f = lambda x: x * a[0]", "a[0, 1] = 2", "a[1] = 2"),
    "array's shape": ("a = np.ones(2); f = lambda x: x * a.shape[0]", "a = np.ones(3)", "a[1] = 2"),
    "array through NumPy": ("a = np.ones(2); f = lambda x: x * np.linalg.norm(a)", "a[1] = 2", ""),
    "dates": (
        "a = np.zeros(2, 'M8[D]'); f = lambda x: x * a.view('i8')",
        "a[1] = 'NaT'",
        "a[0] = 0",
    ),
    "objects": ("a = np.array([Layer()]); f = lambda x: a.flat[0](x)", "a[0].rate = 2.0", ""),
    "mask": (
        "a = np.ma.array([1.0, 2.0], mask=[0, 0]); f = lambda x: x * a.sum()",
        "a[1] = np.ma.masked",
        "",
    ),
    "bytearray": ("a = bytearray(2); f = lambda x: x * a[0]", "a[0] = 2", ""),
    "tensor": ("t = xp.ones(2); f = lambda x: x * t", "t = t + 1", "t + 1"),
    "tensor in place": ("t = xp.ones(2); f = lambda x: x * t", "t[0] = 3.0", ""),
    "tensor's number": ("t = xp.asarray(1.0); f = lambda x: x * float(t)", "t += 1", ""),
    "shared memory": (
        "a = np.ones(2); t = xp.from_dlpack(a); f = lambda x: x * float(t.numpy()[0])",
        "a[0] = 2",
        "",
    ),
    "shared memory in an op": (
        "a = np.ones(2); t = xp.from_dlpack(a); f = lambda x: x * t",
        "a[0] = 2",
        "",
    ),
    "variable": (
        "v = rl.Variable(1.0); f = lambda x: x * v",
        "v = rl.Variable(2.0)",
        "v.assign(5.0)",
    ),
    "variables": (
        "vs = [rl.Variable(1.0)] * 2; f = lambda x: x * sum(vs)",
        "vs[1] = rl.Variable(2.0)",
        "vs[0].assign(5.0)",
    ),
    "traced": (
        "o = Layer(); g = rl.function(o.apply); f = lambda x: g(x) + 1",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "traced before": (
        "g, put = over(1.0); g = rl.function(g); g(xp.ones(2)); f = lambda x: g(x) + 1",
        "put(2.0)",
        "",
    ),
    "traced method": (
        "class A(Layer): apply = rl.function(Layer.apply)\n"
        "o = A(); o.apply(xp.ones(2)); f = lambda x: o.apply(x)",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "traced method, bound": (
        "class A(Layer): apply = rl.function(Layer.apply)\no = A(); f = o.apply",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "traced, with an object": (
        "o = Layer(); g = rl.function(Layer.apply); g(o, xp.ones(2)); f = lambda x: g(o, x)",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "cond": (
        "o = Layer(); f = lambda x: rl.cond(x[0] > 0, lambda: o(x), lambda: x)",
        "o.rate = 2.0",
        "o.steps = 1",
    ),
    "while_loop": (
        "o = Box(n=2); f = lambda x: rl.while_loop(lambda y: y[0] < o.n, lambda y: y + 1, x)",
        "o.n = 4",
        "o.steps = 1",
    ),
    "custom gradient": (
        "g, put = over(1.0); h = rl.custom_gradient(lambda x: (x, g))\n"
        "def f(x):\n with rl.GradientTape() as t:\n  t.watch(x); y = xp.sum(h(x))\n"
        " return t.gradient(y, x)",
        "put(2.0)",
        "",
    ),
    "registered op": (
        "g, put = over(1.0); h = (lambda g: lambda dy, y, x: g(dy))(g)\n"
        "op = rl.register_op(f'guarded_{id(h)}', np.negative, gradient=h)\n"
        "def f(x):\n with rl.GradientTape() as t:\n  t.watch(x); y = xp.sum(op(x))\n"
        " return t.gradient(y, x)",
        "put(2.0)",
        "",
    ),
    "ragged": (
        "r = rl.RaggedTensor.from_rows([[1.0], [2.0]]); f = lambda x: x * r.values",
        "r = rl.RaggedTensor.from_rows([[1.0], [3.0]])",
        "",
    ),
    "operator that is a closure": (
        "g, put = over(1.0); Box.__getitem__ = staticmethod(g); o = Box(); f = lambda x: o[x]",
        "put(2.0)",
        "",
    ),
    "locals()": (
        "o = Layer(); g = lambda x, o: x * locals()['o'].rate; f = lambda x: g(x, o)",
        "o.rate = 2.0",
        "",
    ),
    "branch taken unseen": (
        "o = Layer()\ndef g(x, b):\n vars(b).update(on=True)\n return x * o.rate if b.on else x\n"
        "f = lambda x: g(x, Box(on=False))",
        "o.rate = 2.0",
        "",
    ),
    "logger": (
        "o = Layer(); log = logging.getLogger('test'); f = lambda x: log.warning('hi') or o(x)",
        "o.rate = 2.0",
        "log.warning('again'); log.debug('quiet')",
    ),
    "print": (
        "o = Layer(); out = io.StringIO(); f = lambda x: print('hi', file=out) or o(x)",
        "o.rate = 2.0",
        "out.write('more')",
    ),
    "branch not taken": (
        "o = Layer(); loud = False\ndef f(x):\n if loud: x = x + o.steps\n return o(x)",
        "loud = True",
        "o.steps += 1",
    ),
    "other branch not taken": (
        "o = Layer(); o.mode = 'a'; f = lambda x: o(x) if o.mode == 'a' else x + o.steps",
        "o.mode = 'b'",
        "o.steps += 1",
    ),
    "branch taken for a while": (
        "o = Layer(); o.on = False\ndef put(on): o.on = on\n"
        "def f(x):\n put(True); y = x * o.rate if o.on else x; put(False); return y",
        "o.rate = 2.0",
        "",
    ),
}


@pytest.mark.parametrize(("source", "read", "unread"), CHANGES.values(), ids=CHANGES)
def test_it_is_traced_again_for_what_it_read_and_only_that(source, read, unread):
    names, x = program(source), xp.ones(2)
    results = []
    for change, count in [("", 1), ("", 1), (unread, 1), (read, 2), ("", 2)]:
        exec(change, names)
        results.append(names["traced"](x))
        assert same(results[-1], names["f"](x))
        assert len(names["traces"]) == count
    assert not same(results[2], results[3])


COUNTERS = {
    "global": "n = 0\ndef f(x):\n global n; n += 1; return x",
    "nonlocal": "def g(n):\n def f(x):\n  nonlocal n; n += 1; return x\n return f\nf = g(0)",
    "spelled out": "o = Layer()\ndef f(x):\n o.steps = o.steps + 1; return o(x)",
    "attribute": "o = Layer()\ndef f(x):\n o.steps += 1; return o(x)",
    "class": "Box.n = 0\ndef f(x):\n Box.n += 1; return x",
    "each layer": "ls = [Layer()]\ndef f(x):\n for l in ls: l.steps += 1; x = l(x)\n return x",
    "item": "n = [0]\ndef f(x):\n n[0] += 1; return x",
    "default": "def f(x, n=[0]):\n n[0] += 1; return x",
    "array": "n = np.zeros(1)\ndef f(x):\n n[0] += 1; return x",
    "key": "c = {'n': 0, 'r': 2}\ndef f(x):\n c['n'] += 1; return x * c['r']",
    "get": "c = {}\ndef f(x):\n c['n'] = c.get('n', 0) + 1; return x",
    "Counter": "c = collections.Counter()\ndef f(x):\n c['n'] += 1; return x",
    "append": "o = Layer(); f = lambda x: o.history.append(x.shape) or o(x)",
    "append, if any": "c = []\ndef f(x):\n if c is not None: c.append(x)\n return x",
    "+=": "o = Layer()\ndef f(x):\n o.history += [x.shape]; return o(x)",
    "next": "c = itertools.count()\ndef f(x):\n next(c); return x",
    "printed": "n = 0\ndef f(x):\n global n; n += 1; print(f'trace {n}', n); return x",
    "logged": "o = Layer()\ndef f(x):\n o.steps += 1; logging.info('%d', o.steps); return x",
    "seeded": "f = lambda x: x * np.random.default_rng(0).random() * random.Random(0).random()",
}


@pytest.mark.parametrize("source", COUNTERS.values(), ids=COUNTERS)
def test_side_effects_happen_once(source):
    names = program(source)
    assert len({names["traced"](xp.ones(())).numpy().item() for _ in range(3)}) == 1
    assert len(names["traces"]) == 1


CONSUMED = {
    "counter": "o = Layer()\ndef f(x):\n o.steps += 1; return x * o.steps",
    "counter, in a helper": "o = Layer(); g = lambda x: x * o.steps\n"
    "def f(x):\n o.steps += 1; return g(x)",
    "counter, in a traced helper": "o = Layer(); g = rl.function(lambda x: x * o.steps)\n"
    "def f(x):\n o.steps += 1; return g(x)",
    "counter of each": "ls = [Layer()]; g = lambda x, l: x * vars(l)['steps']\n"
    "def f(x):\n for l in ls: l.steps += 1; x = g(x, l)\n return x",
    "counter of a class": "Box.n = 0; o = Box(); g = lambda x: x * o.n\n"
    "def f(x):\n Box.n += 1; return g(x)",
    "counter from a class": "Box.n = 0; o = Box(); g = lambda x: x * o.n\n"
    "def f(x):\n o.n += 1; return g(x)",
    "global counter": "n = 0; g = lambda x: x * n\ndef f(x):\n global n; n += 1; return g(x)",
    "shared cell": "def make(n):\n def add():\n  nonlocal n; n += 1\n return add, lambda: n\n"
    "add, get = make(0); g = lambda x: x * get(); f = lambda x: add() or g(x)",
    "entry": "c = {}; g = lambda x: x * sum(c.values())\n"
    "def f(x):\n c['n'] = c.get('n', 0) + 1; return g(x)",
    "item": "c = [0]; g = lambda x: x * c[-1]\ndef f(x):\n c[0] += 1; return g(x)",
    "array": "o = Box(a=np.zeros(())); g = lambda x: x * o.a\ndef f(x):\n o.a += 1; return g(x)",
    "history, in a helper": "c = []; g = lambda x: x * len(c); f = lambda x: c.append(g) or g(x)",
    "history": "c = []; f = lambda x: c.append(1) or x * len(c)",
    "pop": "c = [1, 2, 3, 4]; f = lambda x: x * c.pop()",
    "iterator": "c = iter(range(9)); f = lambda x: x * next(c)",
    "generator": "c = (n for n in range(9)); f = lambda x: x * next(c)",
    "Generator": "g = np.random.default_rng(0); f = lambda x: x * g.random()",
    "bound to a Generator": "g = np.random.default_rng(0).random; f = lambda x: x * g()",
    "spawn": "g = np.random.default_rng(0); f = lambda x: x * g.spawn(1)[0].random()",
    "SeedSequence": "s = np.random.SeedSequence(0)\n"
    "f = lambda x: x * np.random.default_rng(s.spawn(1)[0]).random()",
    "np.random": "np.random.seed(0); f = lambda x: x * np.random.rand()",
    "random": "random.seed(0); f = lambda x: x * random.random()",
    "random in Python": "random.seed(0); f = lambda x: x * random.gauss()",
    "file": "c = io.StringIO('1234'); f = lambda x: x * int(c.read(1))",
    "lines": "c = io.StringIO('1\\n2\\n3\\n4'); f = lambda x: x * int(next(c))",
    "queue": "c = queue.SimpleQueue(); [*map(c.put, range(9))]; f = lambda x: x * c.get()",
    "in another": "c = iter(range(9)); g = rl.function(lambda: next(c)); f = lambda x: x * g()",
}


@pytest.mark.parametrize("source", CONSUMED.values(), ids=CONSUMED)
def test_what_it_consumes_gives_what_it_would_untraced(source):
    def results(name):
        f = program(source)[name]
        return [float(f(xp.ones(()))) for _ in range(4)]

    assert results("traced") == results("f")


@pytest.mark.parametrize(
    "draw",
    [
        "time.perf_counter_ns()",
        "datetime.datetime.now().timestamp()",
        "np.random.default_rng().random()",
        "random.Random().random()",
        "int.from_bytes(os.urandom(6))",
    ],
)
def test_clocks_and_entropy_are_not_frozen(draw):
    f = program(f"f = lambda x: x * {draw}")["traced"]
    assert len({float(f(xp.ones(()))) for _ in range(3)}) == 3


def test_a_generator_that_is_seeded_again_still_advances():
    names = program("g = random.Random(); f = lambda x: x * g.random()")
    runs = []
    for _ in range(2):
        names["g"].seed(0)
        runs.append([float(names["traced"](xp.ones(()))) for _ in range(2)])
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


def test_imports_the_environment_and_files(monkeypatch, tmp_path):
    settings, path = types.ModuleType("guarded_settings"), tmp_path / "rate.npy"
    monkeypatch.setitem(sys.modules, settings.__name__, settings)
    sources = [
        "def f(x):\n from guarded_settings import rate\n return x * rate",
        "def f(x):\n import guarded_settings as s\n return x * s.rate",
        "f = lambda x: x * int(os.environ['GUARDED_RATE'])",
        "f = lambda x: x * int(os.getenv('GUARDED_RATE'))",
        f"f = lambda x: x * np.load({str(path)!r})",
        f"f = lambda x: x * np.loadtxt({str(path)!r} + '.txt')",
    ]
    functions = [program(source)["traced"] for source in sources]
    for rate in (1, 2):
        settings.rate = rate
        monkeypatch.setenv("GUARDED_RATE", str(rate))
        np.save(path, rate), np.savetxt(f"{path}.txt", [rate])
        assert [float(f(xp.ones(()))) for f in functions] == [rate] * len(sources)


class Model:
    def __init__(self, rate=1.0):
        self.rate, self.v = rate, rl.Variable(0.0)
        self.parts = types.SimpleNamespace(owner=self, rates=[1.0])

    @rl.function
    def step(self):
        self.v += self.rate
        return self.v.value()

    @rl.function
    def roundabout(self):
        return xp.asarray(self.parts.owner.rate * sum(self.parts.rates))


def test_objects_among_the_arguments():
    class Equal(Model):
        def __eq__(self, other):
            return True

        def __hash__(self):
            return 0

    f, model = rl.function(lambda x, models: x * models["a"][0].rate), Model()
    assert float(f(xp.ones(()), {"a": [model]})) == 1
    model.rate = 2.0
    assert float(f(xp.ones(()), {"a": [model]})) == 2
    assert [float(f(xp.ones(()), {"a": [Equal(rate)]})) for rate in (3, 4)] == [3, 4]


def test_one_object_by_several_routes():
    parallel, model = rl.ParallelDevice(["CPU:0"] * 2), Model()
    x = parallel.pack([1.0, 2.0])
    f = rl.function(lambda x, a, b: parallel.all_reduce(x) * sum(a.parts.rates) * b.rate)
    with parallel:
        assert f.trace(x, model, model) is f.trace(x, model, model)
        model.rate = 2.0
        assert float(parallel.unpack(f(x, model, model))[0]) == 6


def test_a_schedule_on_a_worker_is_right_and_bounded(ctx):
    with ctx.device("/task:0"), pytest.warns(RuntimeWarning, match="as 'rate' changed") as caught:
        model, graphs = Model(), []
        for step in range(1, 21):
            model.rate = float(step)
            assert float(model.step()) == step * (step + 1) / 2
            graphs.append(weakref.ref(model.step.trace()))
        model.v = rl.Variable(0.5)
        assert float(model.step()) == 20.5
    assert len(caught) == 1
    assert sum(graph() is not None for graph in graphs) < MAX_VARIANTS


def test_an_earlier_value_finds_its_trace():
    names = program("training = True; f = lambda x: x * training")
    for training in [True, False] * 3:
        names["training"] = training
        assert float(names["traced"](xp.ones(()))) == training
    assert len(names["traces"]) == 2


def test_guards_keep_nothing_alive():
    model = Model()
    assert (float(model.step()), float(model.roundabout())) == (1, 1)
    old, model.v = weakref.ref(model.v._described), rl.Variable(0.0)
    model.step()
    gone, model = weakref.ref(model), None
    assert old() is None
    gc.collect()
    assert gone() is None


def test_a_tensor_that_it_leaves_outside():
    names = program("o = Box()\ndef f(x):\n o.y = x * 2\n return o.y + 1")
    assert [float(names["traced"](xp.asarray(n))) for n in range(4)] == [1, 3, 5, 7]
    assert len(names["traces"]) <= 2
    names = program("o = Box(y=xp.asarray(0))\ndef f(x):\n o.y = o.y + x\n return o.y")
    with pytest.raises(RuntimeError, match="assign it to a variable"):
        for _ in range(2):
            names["traced"](xp.asarray(1))


def test_a_contexts_tasks():
    with servers(2) as (spec, _), rl.connect(spec) as ctx:
        f = rl.function(lambda: xp.asarray(len(ctx.tasks)))
        assert int(f()) == 2 and f.trace() is f.trace()
        ctx.update_cluster({"worker": [spec.address(ctx.tasks[0])]})
        assert int(f()) == 1


def test_a_custom_devices_hooks():
    class Scaling(rl.CustomDevice):
        rate = 1.0

        def execute(self, op, inputs):
            return [self.wrap(xp.asarray(self.rate))]

    device, f = Scaling(), rl.function(lambda: xp.ones(()))
    for device.rate in (1.0, 2.0):
        with device:
            made = f()
        assert float(device.unwrap(made)[0]) == device.rate


def test_what_cannot_be_looked_at_is_not_kept():
    names = program("""
        class Shy(Box):
            def __array__(self, *_, **__):
                raise RuntimeError
        o = Shy(r=1); f = lambda x: x * [o][0].r
        g, put = over(1.0); hidden = functools.cache(lambda n, gs=[g]: gs.pop()); hidden(0); del g
    """)
    for names["o"].r in (1, 2):
        assert float(names["traced"](xp.ones(()))) == names["o"].r
    names["f"] = lambda x: names["hidden"](0)(x)
    for rate in (3, 4):
        names["put"](rate)
        assert float(names["traced"](xp.ones(()))) == rate


@pytest.mark.peers
def test_torchs_tensors_and_generator():
    names = program("import torch; t = torch.ones(1); f = lambda x: x * t.item()")
    for rate in (1, 1, 2):
        names["t"].fill_(rate)
        assert float(names["traced"](xp.ones(()))) == rate
    assert len(names["traces"]) == 2
    f = program("import torch; f = lambda x: x * torch.rand(1).item()")["traced"]
    assert float(f(xp.ones(()))) != float(f(xp.ones(())))


def test_a_long_chain_and_a_cycle():
    names = program("""
        first = last = Box(rate=1)
        for _ in range(3000):
            first = Box(rate=1, next=first)
        last.next = first
        def f(x):
            node = first
            while node is not last:
                node = node.next
            return x * node.rate
    """)
    for names["last"].rate in (1, 2):
        assert float(names["traced"](xp.ones(()))) == names["last"].rate


def test_trace_and_profile_functions_stay():
    names, lines = program("r = 1\ndef f(x):\n return x * r"), []

    def debugger(frame, event, argument):
        lines.append((frame.f_code.co_name, event))
        return debugger

    before = sys.gettrace()
    with cProfile.Profile() as profile:
        sys.settrace(debugger)
        try:
            for names["r"] in (1, 1, 2):
                assert float(names["traced"](xp.ones(()))) == names["r"]
        finally:
            sys.settrace(before)
        textwrap.dedent("")
    assert lines.count(("f", "line")) == len(names["traces"]) == 2
    assert any(entry.code is textwrap.dedent.__code__ for entry in profile.getstats())


def test_at_a_debuggers_prompt():
    source = """
        import ringleader as rl, ringleader.array as xp
        r, x = 1, xp.ones(())
        f = rl.function(lambda x: x * r)
        breakpoint()
        r = 2
        assert float(f(x)) == 2
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, input=b"p float(f(x))\nc\n", capture_output=True, check=True)
    assert b"1.0" in done.stdout
