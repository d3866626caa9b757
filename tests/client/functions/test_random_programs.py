"""Random programs that read and change Python's state give traced what they give untraced."""

import copy
import random

import pytest

import ringleader as rl
import ringleader.array as xp

PRELUDE = """
import contextlib, numpy as np

class Node:
    shared = 1
    def __init__(self, a):
        self.a, self.b, self.on, self.key = a, 2, False, "p"
        self.d, self.items, self.array = {"p": 1, "q": 2}, [1, 2], np.ones(2)
    def method(self):
        return self.a
    @property
    def computed(self):
        return self.b

def same(value):
    return value

@contextlib.contextmanager
def setting(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    yield
    setattr(owner, name, before)

u, v, n = Node(1), Node(5), 1
u.other, v.other, nodes = v, Node(7), [u, Node(9)]
v.other.other = nodes[1].other = u
"""
STATE = ("u", "v", "n", "nodes")
OBJECTS = "u|v|o|o|w|@O.other|nodes[0]|nodes[-1]|same(@O)|(@O if @C else @O)|(None or @O)"
PLACES = "@O.a|@O.b|@O.d['p']|@O.d[@O.key]|@O.items[0]|@O.items[-1]|@O.array[0]|@O.shared|n"
GRAMMAR = {
    "O": OBJECTS,
    "P": PLACES,
    "C": "@O.on|not @O.on|@O.key == 'p'|@N > 2|@O.a == 1|@O is u|'r' in @O.d|@O.on is None",
    "N": "@P|@P|@P|3|(@N + @N)|@O.method()|@O.computed|len(@O.items)|sum(@O.items)|@O.array.sum()"
    "|@O.d.get('r', @N)|getattr(@O, 'a')|getattr(@O, same('b'))|sum(e.a for e in nodes)"
    "|[e.b for e in nodes][-1]|(lambda: @N)()|(@N if @C else @N)|max(@O.d.values())|@H",
    "W": "@P += 1|@P += 1|@P = @N|@O.on = @C|@O.key = 'q'|@O.key = 'p'|@O.items.append(@N)"
    "|@O.other = @O|@O.d['r'] = @N|@O.d.update(p=@N)|@O.d.pop('r', 0)|nodes.reverse()"
    "|@O.items += [1]|@O.array += 1|@O.d = dict(@O.d)|nodes[0] = @O",
    "S": "t += @N|t += @N|t = 2 * t + @N|w = @O|@W|if @C: t += @N|for w in nodes: t += @N"
    "|with setting(@O, 'on', True): t += @N|with setting(@O, 'other', @O): t += @N"
    "|k = @O; s = k.other; k.other = @O; t += @N; k.other = s"
    "|nodes.append(@O); t += @N; nodes.pop()",
}


def expand(text, rng, helper):
    head, found, tail = text.partition("@")
    if not found:
        return text
    choice = helper if tail[0] == "H" else rng.choice(GRAMMAR[tail[0]].split("|"))
    return head + expand(choice, rng, helper) + expand(tail[1:], rng, helper)


def source_of(rng):
    lines = [PRELUDE]
    for name, helper in (("g", "4"), ("h", "g(@O)")):
        body = ["global n", "t, w = 0, v"] + ["@S"] * rng.randint(1, 3) + ["return t + @N"]
        lines += [f"def {name}(o):", *(" " + expand(line, rng, helper) for line in body)]
    return "\n".join([*lines, "def f(x): return x * h(u)"])


def check(seed):
    rng = random.Random(seed)
    source, traced, plain = source_of(rng), {}, {}
    exec(source, traced), exec(source, plain)
    f, x = rl.function(traced["f"]), xp.ones(())
    for _ in range(12):
        plain.update(copy.deepcopy({name: traced[name] for name in STATE}))
        assert float(f(x)) == float(plain["f"](x)), source.removeprefix(PRELUDE)
        if rng.random() < 0.7:
            exec(expand("o, w = u, v; @W", rng, "6"), traced)


@pytest.mark.filterwarnings("ignore:f has been traced")
@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 500), marks=pytest.mark.seeds)], ids=["few", "many"]
)
def test_no_call_is_stale(seeds):
    for seed in seeds:
        check(seed)
