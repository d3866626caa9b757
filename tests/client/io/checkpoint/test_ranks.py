import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    MismatchError,
    NotFoundError,
)
from tests.harness.groups import ranks_of
from tests.harness.processes import finish, hear, rank_processes


@pytest.fixture(scope="module")
def trio():
    with ranks_of(3) as ranks:
        yield ranks


def own(group):
    return {"rank": group.rank, "rows": [np.arange(group.rank)]} if group.rank else {}


def test_each_rank_gets_its_own_back(trio, tmp_path):
    checkpoint = rl.Checkpoint(tmp_path, keep=2)
    checkpoint.save(0, {"shared": 1})
    assert trio.results(lambda g: checkpoint.restore(group=g)) == [(0, {"shared": 1})] * 3
    for step in (1, 2, 2):
        trio.results(lambda g, step=step: checkpoint.save(step, own(g), group=g))
    restored = trio.results(lambda g: checkpoint.restore(group=g))
    assert repr(restored) == repr([(2, own(g)) for g in trio.groups])
    assert checkpoint.steps() == [1, 2] and len(list(tmp_path.rglob("manifest.json"))) == 2


def test_another_size_must_say_whose_values_it_wants(trio, tmp_path):
    checkpoint = rl.Checkpoint(tmp_path)
    trio.results(lambda g: checkpoint.save(1, {"rank": g.rank}, group=g))
    with pytest.raises(FailedPreconditionError, match="group of 3: pass a group="):
        checkpoint.restore()
    with pytest.raises(InvalidArgumentError, match="ranks 0 to 2, not 3"):
        checkpoint.restore(rank=3)
    with ranks_of(2) as pair:
        for error in pair.errors(lambda g: checkpoint.restore(group=g)):
            assert isinstance(error, FailedPreconditionError) and "of 3, not 2" in str(error)
        restored = pair.results(lambda g: checkpoint.restore(group=g, rank=2 - g.rank)[1])
    assert restored == [{"rank": 2}, {"rank": 1}]


def test_what_fails_on_one_rank_fails_on_all_and_breaks_nothing(trio, tmp_path):
    checkpoint, x = rl.Checkpoint(tmp_path / "run"), {"x": np.ones(1)}
    (tmp_path / "file").touch()

    def at(group, other):
        return rl.Checkpoint(tmp_path / other) if group.rank == 1 else checkpoint

    trio.results(lambda g: checkpoint.save(5, x, group=g))
    before = sorted((tmp_path / "run").rglob("*"))
    next(tmp_path.rglob("part-2.*")).write_bytes(b"")
    for call, kind, text in [
        (lambda g: checkpoint.save(6, [{1} if g.rank else 1], group=g), TypeError, "set"),
        (lambda g: checkpoint.save(6 - 7 * g.rank, x, group=g), ValueError, "a step is from"),
        (lambda g: checkpoint.save(6 + g.rank, x, group=g), MismatchError, "rank 1 called save(7)"),
        (lambda g: checkpoint.save(4, x, group=g), FailedPreconditionError, "rewind"),
        (lambda g: at(g, "file").save(6, x, group=g), rl.errors.RingleaderError, "cannot write"),
        (lambda g: at(g, "apart").save(6, x, group=g), FailedPreconditionError, "must share"),
        (lambda g: checkpoint.restore(group=g), DataLossError, "part-2"),
        (lambda g: at(g, "apart").restore(group=g, rank=0), FailedPreconditionError, "must share"),
        (lambda g: checkpoint.restore(4, group=g), NotFoundError, "no step 4"),
    ]:
        for error in trio.errors(call):
            assert isinstance(error, kind) and text in str(error)
        assert sorted((tmp_path / "run").rglob("*")) == before
    assert trio.results(lambda g: int(g.all_reduce(1))) == [3] * 3


@pytest.mark.parametrize(
    ("victim", "after", "steps"),
    [
        (2, "part-2", [1]),
        pytest.param(0, "part-0", [1], marks=pytest.mark.slow),
        pytest.param(0, "manifest", [1, 2], marks=pytest.mark.slow),
    ],
)
def test_a_rank_dies_in_a_save_and_the_rest_save_again(tmp_path, victim, after, steps):
    source = f"""
        world, checkpoint, replace = rl.init(), rl.Checkpoint({str(tmp_path)!r}), os.replace
        checkpoint.save(1, [np.array(world.rank)], group=world)

        def replace_and_die(draft, path):
            replace(draft, path)
            if {after!r} in path:
                os._exit(1)

        if world.rank == {victim}:
            os.replace = replace_and_die
        try:
            checkpoint.save(2, [np.array(world.rank)], group=world)
        except rl.errors.PeerLostError:
            world = world.regroup(min_size=2)
            print(checkpoint.steps())
        checkpoint.save(2, [np.array(10 + world.rank)], group=world)
        assert checkpoint.restore(group=world) == (2, [10 + world.rank])
    """
    with rank_processes(3, source) as ranks:
        survivors = [process for rank, process in enumerate(ranks) if rank != victim]
        assert [hear(process) for process in survivors] == [str(steps)] * 2
        for process in survivors:
            process.communicate()
            assert process.returncode == 0
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 4 + 3


def test_ranks_that_save_alone_must_save_the_same(tmp_path):
    source = f"""
        def saves(step, value):
            try:
                rl.Checkpoint({str(tmp_path)!r}, keep=1).save(step, [np.array(value)])
            except rl.errors.AlreadyExistsError as error:
                assert "group=" in str(error)
                return False
            return True

        def survivor():
            return rl.Checkpoint({str(tmp_path)!r}).restore()

        with rl.init() as world:
            for step in range(0, 20, 2):
                for value in (-1, -2):
                    assert saves(step, value)
                    world.barrier()
                    assert survivor() == (step, [value])
                    world.barrier()
                winners = np.flatnonzero(world.all_gather(saves(step + 1, world.rank)))
                assert len(winners) < 2
                assert survivor() == ((step + 1, [*winners]) if len(winners) else (step, [-2]))
                world.barrier()
            for rank in range(world.size):
                if rank == world.rank:
                    assert saves(20, rank) == (rank == 0)
                world.barrier()
    """
    with rank_processes(3, source) as ranks:
        for process in ranks:
            finish(process)
    assert [path.name for path in tmp_path.iterdir()] == ["step-0000000020"]
