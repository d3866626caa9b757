"""The C lanes against the Python ones, on seeded random calls: the same bits and errors."""

import contextlib
import copy
import dataclasses
import random
import sys

import numpy as np
import pytest

import ringleader as rl
from ringleader.collective.algorithms import tuning
from ringleader.collective.algorithms.choice import Topology
from ringleader.collective.lifecycle import bootstrap
from tests.harness.cases import KINDS, TINY_TUNING, random_case
from tests.harness.groups import ranks_of

# Each takes other algorithms. Here a group of over three ranks counts as large.
TOPOLOGIES = [
    Topology("abc"),
    Topology("aaa", "tcp", frozenset("a")),
    Topology("abcdef"),
    Topology("ababb"),
    Topology("aaaa", "tcp", frozenset("a")),
]


@pytest.fixture(scope="module", params=TOPOLOGIES, ids=lambda t: f"{t.hosts}-{t.transport}")
def groups(request):
    """A group in C, one in Python, and one of both."""
    topology, size = request.param, len(request.param.hosts)
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as open_groups:
        for name, value in {**TINY_TUNING, "DIRECT_RANKS": 3, "FORWARDED_BLOCK_BYTES": 200}.items():
            patch.setattr(tuning, name, value * (1 if name == "DIRECT_RANKS" else 4))
        with patch.context() as forming:
            forming.setattr(bootstrap, "Topology", lambda *_: topology)
            chosen = (), range(size), range(0, size, 2)
            formed = [open_groups.enter_context(ranks_of(size, "tcp", each)) for each in chosen]
        yield formed


def spoiled(case, rng):
    """Give some ranks an `out`, and sometimes one of them a wrong argument."""
    inputs, options = list(case.inputs), [dict(each) for each in case.options]
    for rank, expected in enumerate(case.expected):
        if expected is not None and rng.random() < 0.5:
            options[rank]["out"] = np.zeros_like(expected)
    odd = rng.randrange(len(inputs))
    match rng.randrange(12):
        case 0:
            inputs[odd] = np.ones((3, 2), "i2")
        case 1 if case.expected[odd] is not None and case.expected[odd].ndim:
            options[odd]["out"] = np.repeat(case.expected[odd], 2, axis=0)
        case 2 if "root" in options[odd]:
            options[odd]["root"] = odd
    return dataclasses.replace(case, inputs=inputs, options=options)


def outcomes(ranks, case):
    def call(group):
        try:
            result = case.call(group)
        except rl.errors.InvalidArgumentError as error:
            return type(error), str(error)
        if result is None or result.dtype.char in "gG":  # Their padding is not defined.
            return repr(None if result is None else result.tolist())
        return result.dtype, result.shape, result.tobytes()

    case = copy.deepcopy(case)
    return ranks.results(call)


@pytest.mark.parametrize("kind", [*KINDS, "scan"])
def test_both_give_the_same_alone_and_together(groups, kind):
    for seed in range(6):
        rng = random.Random(f"{kind} {seed}")
        case = random_case(kind.replace("scan", "all_reduce"), groups[0].size, seed)
        if kind == "scan":
            options = [{**each, "exclusive": seed % 2 == 0} for each in case.options]
            case = dataclasses.replace(case, kind=kind, options=options)
        case = spoiled(case, rng)
        in_c, in_python, together = (outcomes(ranks, case) for ranks in groups)
        assert in_c == in_python == together


def test_new_lengths_and_shapes_need_no_python_and_no_new_plan():
    def calls(group):
        other = 1 - group.rank

        def of(n):
            x, ragged = np.ones((n, 1 + n % 7), "f4"), np.ones(n + group.rank)
            yield lambda: group.all_reduce(x, out=x)
            yield lambda: group.all_gather(ragged)
            yield lambda: group.broadcast(x, 1)
            yield lambda: group.sendrecv(x, other, other)

        [call() for call in of(1)]
        plans, entered = group._communicator.planner.plan.cache_info().currsize, set()
        later = [call for n in range(2, 9000, 89) for call in of(n)]
        sys.setprofile(
            lambda frame, event, _: event == "call" and entered.add(frame.f_code.co_name)
        )
        for call in later:
            call()
        sys.setprofile(None)
        assert entered == {"<lambda>", "all_reduce", "all_gather", "broadcast", "sendrecv"}
        assert group._communicator.planner.plan.cache_info().currsize == plans

    with ranks_of(2, "shm") as pair:
        pair.results(calls)
