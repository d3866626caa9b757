"""`out=` on every collective. The values are integers, so any order of adding gives one answer."""

import numpy as np
import pytest

from ringleader.errors import InvalidArgumentError
from tests.harness.arrays import assert_same, folded, random_array
from tests.harness.cases import KINDS, LAYOUTS, random_case
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE

CALLS = [*KINDS, "scan", "exclusive scan"]
GROUPS = [(1, "shm"), (3, "shm"), (3, "tcp")]
GROUPS += [pytest.param(each, marks=pytest.mark.slow) for each in [(2, "grpc"), (9, "mixed")]]
WRITABLE = [name for name in LAYOUTS if name != "read-only"]
# Where the input and `out` start in one buffer, given each one's rows and the rank.
OVERLAPS = {
    "at one address": lambda x, out, rank: (0, 0),
    "ahead": lambda x, out, rank: (0, 1),
    "behind": lambda x, out, rank: (1, 0),
    "this rank's part": lambda x, out, rank: (rank * x * (x < out), rank * out * (out < x)),
}


@pytest.fixture(scope="module", params=GROUPS, ids=str)
def ranks(request):
    with ranks_of(*request.param) as ranks:
        yield ranks


@pytest.fixture(params=[2, 50_001], ids=["small", "large"])
def rows(request):
    """The rows in each rank's part of an input."""
    return request.param


class Call:
    """A collective, with each rank's input and result. The last rank is the root."""

    def __init__(self, name, size, rows):
        self.method, self.root = name.split()[-1], size - 1
        self.options = {"exclusive": True} if name == "exclusive scan" else {}
        if name in ("reduce", "broadcast", "gather", "scatter"):
            self.options["root"] = self.root
        length = rows if "gather" in name else rows * size
        self.inputs = xs = [random_array(rank, (length, 2), "i4") for rank in range(size)]
        self.expected = {
            "all_reduce": lambda: [folded(xs)] * size,
            "reduce": lambda: [None] * self.root + [folded(xs)],
            "reduce_scatter": lambda: np.split(folded(xs), size),
            "broadcast": lambda: [xs[-1]] * size,
            "all_gather": lambda: [np.concatenate(xs)] * size,
            "gather": lambda: [None] * self.root + [np.concatenate(xs)],
            "scatter": lambda: np.split(xs[-1], size),
            "all_to_all": lambda: [np.concatenate(p) for p in np.split(np.stack(xs), size, 1)],
            "scan": lambda: [folded(xs[: rank + 1]) for rank in range(size)],
            "exclusive scan": lambda: [folded([0 * xs[0], *xs[:rank]]) for rank in range(size)],
        }[name]()

    def blank(self, rank):
        """An array that fits the rank's result, or the root's if it has none."""
        expected = self.expected[rank]
        return np.full_like(self.expected[-1] if expected is None else expected, 7)

    def make(self, g, x, out, async_op=False):
        result = getattr(g, self.method)(x, **self.options, out=out, async_op=async_op)
        return result.result(PATIENCE) if async_op else result

    def check(self, g, x, out, async_op, what):
        before, expected = out.copy(), self.expected[g.rank]
        result = self.make(g, x, out, async_op)
        assert result is (None if expected is None else out), what
        assert np.array_equal(out, before if expected is None else expected), what


def modes(rows, number):
    """The values of `async_op` to try: both for small arrays, and each in turn for large ones."""
    return [False, True] if rows < 100 else [number % 2 == 1]


@pytest.mark.parametrize("name", CALLS)
def test_an_out_of_any_layout_is_filled_and_returned(ranks, name, rows):
    call = Call(name, ranks.size, rows)

    def check(g):
        x = call.inputs[g.rank].copy()
        for number in range(len(WRITABLE)):
            # The ranks' layouts differ within one call.
            layout = WRITABLE[(number + g.rank) % len(WRITABLE)]
            for async_op in modes(rows, number):
                call.check(g, x, LAYOUTS[layout](call.blank(g.rank)), async_op, layout)
        assert np.array_equal(x, call.inputs[g.rank])

    ranks.results(check)


@pytest.mark.parametrize("name", CALLS)
def test_an_out_may_overlap_the_input_or_be_it(ranks, name, rows):
    call = Call(name, ranks.size, rows)

    def check(g):
        values, length = call.inputs[g.rank], len(call.blank(g.rank))
        buffer = np.zeros((2 * rows * g.size, 2), "i4")
        places = {"strided": (buffer[: len(values)], buffer[::2][:length])}
        for what, starts in OVERLAPS.items():
            a, b = starts(len(values), length, g.rank)
            x = buffer[a : a + len(values)]
            places[what] = x, x if (a, len(x)) == (b, length) else buffer[b : b + length]
        for number, (what, (x, out)) in enumerate(places.items()):
            for async_op in modes(rows, number):
                x[:] = values
                call.check(g, x, out, async_op, what)

    ranks.results(check)


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_fill_their_out(ranks, kind):
    """These have counts, ragged lengths, stacks, scalars and empty arrays."""
    for seed in range(8):
        case = random_case(kind, ranks.size, seed, any_order=True, bfloat16=False)
        outs = [None if each is None else np.ones_like(each) for each in case.expected]
        case.options = [{**a, "out": out} for a, out in zip(case.options, outs, strict=True)]
        for result, out, expected in zip(
            ranks.results(case.call), outs, case.expected, strict=True
        ):
            assert result is out
            if expected is not None:
                assert_same(out, expected)


@pytest.mark.parametrize("name", CALLS)
def test_an_out_that_does_not_fit_on_one_rank_fails_all_and_changes_nothing(ranks, name, rows):
    call = Call(name, ranks.size, rows)
    misfits = [
        lambda out: out[1:],
        lambda out: np.concatenate([out, out[:1]]),
        lambda out: out.reshape(-1),
        lambda out: out.astype("f4"),
        LAYOUTS["read-only"],
    ]
    culprits = [rank for rank, result in enumerate(call.expected) if result is not None]

    def check(g):
        x = call.inputs[g.rank].copy()
        for number, misfit in enumerate(misfits):
            for culprit in sorted({culprits[0], culprits[-1]}):
                out = misfit(call.blank(g.rank)) if g.rank == culprit else call.blank(g.rank)
                with pytest.raises(InvalidArgumentError):
                    call.make(g, x, out, async_op=number % 2 == 1)
                assert (out == 7).all() and np.array_equal(x, call.inputs[g.rank])
        call.check(g, x, call.blank(g.rank), False, "after the errors")

    ranks.results(check)


@pytest.mark.parametrize("name", ["all_reduce", "all_to_all", "scan"])
def test_a_call_that_worked_before_still_checks_its_out(ranks, name, rows):
    call = Call(name, ranks.size, rows)

    def check(g):
        x = call.inputs[g.rank].copy()
        for _ in range(2):
            call.check(g, x, call.blank(g.rank), False, "before the error")
        with pytest.raises(InvalidArgumentError):
            call.make(g, x, x if g.rank else x[1:])
        assert np.array_equal(x, call.inputs[g.rank])

    ranks.results(check)


@pytest.mark.parametrize("name", ["reduce", "gather"])
def test_off_the_root_out_is_ignored_even_if_it_would_not_fit(ranks, name):
    call = Call(name, ranks.size, 2)

    def check(g):
        out = call.blank(g.rank) if g.rank == call.root else np.ones(5)
        call.check(g, call.inputs[g.rank], out, False, name)

    ranks.results(check)
