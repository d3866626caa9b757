"""Large groups and many hosts, in memory, over links that have no buffer."""

import math

import numpy as np
import pytest

from benchmarks.in_memory import simulate
from ringleader.collective.algorithms import tuning
from ringleader.collective.algorithms.choice import Topology
from tests.harness.arrays import assert_same
from tests.harness.cases import KINDS, TINY_TUNING, random_case
from tests.harness.dtypes import BFLOAT16

HOSTS = [
    "aaa",
    "abcdefghi",
    pytest.param("a" * 16, marks=pytest.mark.slow),
    "abcdefghijklm",
    "aabb",
    "abab",
    "aaabbc",
    Topology("a" * 4, "tcp", frozenset("a")),
    pytest.param("abcdefghi" * 2 + "a", marks=pytest.mark.slow),
]


@pytest.fixture
def tiny(monkeypatch):
    for name, value in {**TINY_TUNING, "FORWARDED_BLOCK_BYTES": 200}.items():
        monkeypatch.setattr(tuning, name, value)


def check(case, hosts, **options):
    def call(me):
        return me.call(case.kind, case.inputs[me.rank], **case.options[me.rank])

    case.check(simulate(hosts, call, **options)[0])


@pytest.mark.parametrize("hosts", HOSTS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_algorithm_gives_numpys_answers(tiny, kind, hosts):
    for seed in range(10):
        size = len(getattr(hosts, "hosts", hosts))
        check(random_case(kind, size, seed, any_order=True), hosts)


@pytest.mark.parametrize("hosts", ["abcdefghijk", "aabbc"])
@pytest.mark.parametrize("kind", KINDS[:3])
def test_ordered_holds_bit_for_bit(tiny, kind, hosts):
    for seed in range(12):
        check(random_case(kind, len(hosts), seed), hosts, ordered=True)


@pytest.mark.parametrize("hosts", ["abcdefghijk", "aaabbcc"])
def test_unordered_sums_are_the_same_everywhere_and_halves_stay_wide(tiny, hosts):
    def all_reduce(make, op="sum"):
        return simulate(hosts, lambda m: m.call("all_reduce", make(m.rank), op))[0]

    first, *rest = all_reduce(lambda rank: np.random.default_rng(rank).normal(size=500))
    assert all(other.tobytes() == first.tobytes() for other in rest)
    assert_same(
        all_reduce(lambda _: np.full(500, 60000, "f2"), "mean")[0], np.full(500, 60000, "f2")
    )
    total = all_reduce(lambda rank: np.full(500, 1 if rank else 256, BFLOAT16))[0]
    assert_same(total, np.full(500, 255 + len(hosts), BFLOAT16))


@pytest.mark.parametrize("size", [33, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_small_calls_take_logarithmic_rounds_and_links(kind, size):
    x, options = np.ones(size * 8, "f4"), random_case(kind, size, 0).options[0].keys()
    arguments = {name: value for name, value in {"op": "sum", "root": 5}.items() if name in options}
    _, traffic = simulate(range(size), lambda me: me.call(kind, x, **arguments))
    rounds = math.ceil(math.log2(size))
    assert max(each.steps for each in traffic) <= 4 * rounds
    assert max(len(each.partners) for each in traffic) <= 2 * rounds


@pytest.mark.parametrize("size", [4, 13])
def test_large_calls_send_no_more_than_they_must(size):
    x = np.ones(1 << 20, "f4")
    for call, share in [
        (lambda me: me.call("all_reduce", x, "sum"), 2 * (size - 1) / size),
        (lambda me: me.call("reduce_scatter", x, "sum"), (size - 1) / size),
        (lambda me: me.call("all_gather", x[: len(x) // size]), (size - 1) / size),
        (lambda me: me.call("broadcast", x, root=2), 1),
    ]:
        most = max(each.sent.total() for each in simulate(range(size), call)[1])
        assert most <= 1.001 * share * x.nbytes


def test_a_broadcast_too_short_for_a_chain_is_sent_at_most_twice():
    x = np.random.default_rng(0).random(1 << 17)
    results, traffic = simulate(
        range(40), lambda m: m.call("broadcast", x if m.rank == 7 else None, root=7)
    )
    assert all((result == x).all() for result in results)
    assert max(each.sent.total() for each in traffic) <= 2 * x.nbytes


def test_a_hosts_sum_crosses_the_network_once():
    hosts, x = "aaaabbbb", np.ones(1 << 18, "f4")
    _, traffic = simulate(hosts, lambda me: me.call("all_reduce", x, "sum"))
    leaving = sum(n for each in traffic[:4] for to, n in each.sent.items() if hosts[to] == "b")
    assert leaving <= 1.01 * x.nbytes
