"""Lists with one array for each rank, which the C engine uses where they lie."""

import numpy as np
import pytest

from ringleader.collective.algorithms import tuning
from ringleader.collective.engine.header import encode_counts
from ringleader.collective.engine.plan import Part
from ringleader.collective.engine.python.collectives import Collectives
from ringleader.collective.operations import kinds
from tests.harness.groups import ranks_of

KINDS = ["ALL_GATHER", "GATHER", "SCATTER", "REDUCE_SCATTER", "ALL_TO_ALL"]
ROOT, UNTOUCHED = 1, -1
# With the tuning below, blocks that travel in frames, that are forwarded, and that take segments.
SMALL, MEDIUM, LARGE = 2, 300, 40_000


@pytest.fixture(
    scope="module",
    params=[*((n, how) for n in (2, 3, 5, 9) for how in ("shm", "tcp")), (3, "python")],
    ids=str,
)
def world(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "INLINE_BYTES", 512)
        patch.setattr(tuning, "SHM_INLINE_BYTES", 512)
        patch.setattr(tuning, "SEGMENT_BYTES", 64 << 10)
        patch.setattr(tuning, "WORKING_SPACE_BYTES", 1 << 20)
        with ranks_of(*request.param) as ranks:
            yield ranks


def blocks(kind, rank, size, length, ragged):
    """Return a rank's inputs and the outputs that it should get."""

    def block(sender, receiver):
        receiver = 0 if "GATHER" in kind else receiver
        turn = (receiver + sender * (kind != "REDUCE_SCATTER")) % 3
        count = length * turn if ragged else length
        return np.arange(count, dtype="i4") + 1000 * sender + 100 * receiver

    inputs = [block(rank, r) for r in range(1 if "GATHER" in kind else size)]
    outputs = [block(r, rank) for r in range(size)]
    if kind == "REDUCE_SCATTER":
        return inputs, [np.sum(outputs, axis=0, dtype="i4")]
    if kind == "SCATTER":
        return inputs * (rank == ROOT), [outputs[ROOT]]
    return inputs, outputs * (kind != "GATHER" or rank == ROOT)


def call(group, kind, inputs, outputs):
    """Make a call on lists, and return whether it left their joined vectors untouched."""

    def joined(pieces):
        if len(pieces) < 2:
            return (pieces[0] if pieces else None), None
        return np.full(sum(map(len, pieces)), UNTOUCHED, "i4"), tuple(pieces)

    (x, packed), (y, unpacked), member = joined(inputs), joined(outputs), group._communicator
    op, root = "sum" if "REDUCE" in kind else None, ROOT * (kind in ("GATHER", "SCATTER"))
    plan = member.planner.plan(getattr(kinds, kind), np.dtype("i4"), op, root)
    counts = packed and encode_counts([*map(len, packed)])
    part = Part(plan, x, y, counts, None, packed, unpacked)
    member.wait(member.lane.start([part], None, False, False))
    return [
        not pieces or (whole == UNTOUCHED).all() for whole, pieces in [(x, packed), (y, unpacked)]
    ]


def check(world, kind, length, arrange=None, ragged=False):
    def program(group):
        inputs, expected = blocks(kind, group.rank, group.size, length, ragged)
        outputs = [np.zeros_like(each) for each in expected]
        if arrange:
            arrange(group.rank, inputs, outputs)
        untouched = call(group, kind, inputs, outputs)
        assert all(map(np.array_equal, outputs, expected))
        return untouched

    # The Python engine always copies.
    in_c = [not isinstance(group._communicator.lane, Collectives) for group in world.groups]
    return np.array(world.results(program))[in_c]


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_are_used_where_they_lie(world, kind):
    for ragged in (False, True):
        assert check(world, kind, SMALL, ragged=ragged)[:, 1].all()
        assert check(world, kind, MEDIUM, ragged=ragged).all()
        assert check(world, kind, LARGE, ragged=ragged).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_ranks_own_block_may_be_both_input_and_output(world, kind):
    def arrange(rank, inputs, outputs):
        if inputs and outputs:
            outputs[rank % len(outputs)] = inputs[rank % len(inputs)]

    assert check(world, kind, SMALL, arrange)[:, 1].all()
    assert check(world, kind, LARGE, arrange).all()


def onto_another_input(rank, inputs, outputs):
    if inputs and outputs:
        outputs[(rank + 1) % len(outputs)] = inputs[(rank - 1) % len(inputs)]


def shifted_from_own_input(rank, inputs, outputs):
    if inputs and outputs:
        memory = np.append(own := inputs[rank % len(inputs)], own[:1])
        inputs[rank % len(inputs)], outputs[rank % len(outputs)] = memory[:-1], memory[1:]


def strided_on_one_rank(rank, inputs, outputs):
    for pieces in (inputs, outputs):
        if rank == ROOT and len(pieces) > 1:
            pieces[0] = np.repeat(pieces[0], 2)[::2]


@pytest.mark.parametrize("kind", KINDS)
def test_pieces_that_must_be_copied_give_the_same_result(world, kind):
    for arrange in (onto_another_input, shifted_from_own_input, strided_on_one_rank):
        for length in (SMALL, LARGE):
            check(world, kind, length, arrange)


def test_outputs_that_are_not_blocks_are_filled_in_order(world):
    def program(group):
        x, same = np.full(LARGE, group.rank, "i4"), np.zeros(LARGE, "i4")
        call(group, "ALL_GATHER", [x], [same] * group.size)
        uneven = np.split(whole := np.zeros(LARGE * group.size, "i4"), range(1, group.size))
        call(group, "ALL_GATHER", [x], uneven)
        assert (same == group.size - 1).all()
        assert np.array_equal(whole, np.arange(group.size).repeat(LARGE))

    world.results(program)
