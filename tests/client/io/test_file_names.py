"""One name in one program is one file, or an error."""

import contextlib
import os
import shutil

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import FailedPreconditionError, NotFoundError
from tests.harness.processes import RINGLEADER, addresses, started

HERE = "/job:localhost"


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """The third worker shares the first's root, by another path."""
    first, second, links = (tmp_path_factory.mktemp("root") for _ in range(3))
    (links / "first").symlink_to(first)
    return first, second, links / "first"


@pytest.fixture(scope="module")
def cluster(roots):
    with addresses(3) as where, contextlib.ExitStack() as running:
        for task, root in enumerate(roots):
            options = ["--cluster", ",".join(where), "--task", task, "--data-root", root]
            options += ["--data-root", "memory://"]
            running.enter_context(started([*RINGLEADER, "worker", *options]))
        yield {"worker": where}


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch, roots):
    monkeypatch.chdir(tmp_path)
    yield
    for file in [*roots[0].iterdir(), *roots[1].iterdir()]:
        file.unlink()


def two_files(name="a.npy"):
    return pytest.raises(FailedPreconditionError, match=f"one name would mean two files: .*{name}")


@pytest.mark.parametrize("name", ["a.npy", "./a.npy", "file://a.npy"])
def test_where_a_tensor_is_does_not_choose_the_file(ctx, roots, name):
    np.save("a.npy", 0)
    for value, task in enumerate(ctx.tasks, 1):
        rl.save(name, xp.asarray(value, device=task))
        assert int(rl.load("a.npy")) == np.load("a.npy") == value
    rl.function(lambda x: rl.save(name, x + 1))(xp.asarray(8, device=ctx.tasks[1]))
    assert int(rl.load("a.npy")) == 9 and not os.listdir(roots[0]) + os.listdir(roots[1])


@pytest.mark.parametrize("name", ["a.npy", "memory://a{}.npy"])
@pytest.mark.parametrize("writer", [HERE, "/task:0"])
def test_a_saved_file_is_read_from_where_it_is(ctx, name, writer):
    rl.save(name := name.format(len(writer)), np.arange(4), device=writer)
    for device in (HERE, *ctx.tasks):
        loaded = rl.load(name, shard=(1, 2), device=device)
        assert loaded.numpy().tolist() == [2, 3] and loaded.device.startswith(device)


def test_shards_on_workers_that_share_no_disk(ctx, roots):
    sharded, data = rl.ShardedDevice(ctx.tasks), np.arange(8).reshape(4, 2)
    rl.save("a.npy", sharded.reshard(data, 1), device=sharded)
    assert np.array_equal(np.load(roots[0] / "a.npy"), data) and not os.listdir(roots[1])
    assert np.array_equal(rl.load("a.npy", device=sharded).numpy(), data)
    np.save(roots[0] / "b.npy", data), np.save(roots[1] / "b.npy", data)
    assert np.array_equal(rl.load("b.npy", device=sharded).numpy(), data)
    np.save(roots[1] / "b.npy", -data)
    with two_files("b.npy"):
        rl.load("b.npy", device=sharded)


def test_another_file_of_a_saved_name_is_not_loaded(cluster, roots):
    np.save("a.npy", 1), np.save(roots[1] / "a.npy", 2)
    with rl.connect(cluster) as ctx:
        rl.save("a.npy", 3, device=ctx.tasks[0])
        for device in (None, ctx.tasks[1]):
            with two_files():
                rl.load("./a.npy", device=device)
        assert int(rl.load("a.npy", device=ctx.tasks[2])) == 3
        assert int(rl.load(os.path.abspath("a.npy"))) == 1
    with two_files():
        rl.load("a.npy")
    with rl.connect(cluster) as ctx, two_files():
        rl.load("a.npy", device=ctx.tasks[1])
    os.remove("a.npy")
    with pytest.raises(NotFoundError):
        rl.load("a.npy")
    rl.save("a.npy", 4)
    assert int(rl.load("a.npy")) == 4


def test_a_name_from_before_the_connection_counts(cluster, roots):
    np.save(roots[0] / "a.npy", 1)
    rl.save("a.npy", 2)
    with rl.connect(cluster) as ctx, two_files():
        rl.load("a.npy", device=ctx.tasks[0])


def test_a_save_makes_no_second_file(ctx, roots):
    np.save(roots[0] / "a.npy", 1)
    loaded = rl.load("a.npy", device=ctx.tasks[0])
    for device in (HERE, ctx.tasks[1]):
        with two_files():
            rl.save("a.npy", 2, device=device)
    assert not os.listdir() + os.listdir(roots[1])
    rl.save("a.npy", loaded + 2)
    assert np.load(roots[0] / "a.npy") == 3
    rl.save("a.npy", 4, device=ctx.tasks[2])
    assert int(rl.load("a.npy", device=ctx.tasks[0])) == 4
    os.remove(roots[0] / "a.npy")
    rl.save("a.npy", 5, device=ctx.tasks[1])
    assert int(rl.load("a.npy")) == 5


def test_a_traced_save_claims_its_name(ctx):
    np.save("a.npy", 1)

    def both():
        rl.save("a.npy", 2, device=ctx.tasks[0])
        return rl.load("a.npy")

    with two_files():
        rl.function(both)()


def test_shards_come_from_one_file_or_from_copies_of_it(ctx, roots):
    np.save(roots[0] / "a.npy", np.arange(6))
    shutil.copy2(roots[0] / "a.npy", roots[1])

    def shards():
        tasks = enumerate(ctx.tasks)
        return [rl.load("a.npy", shard=(i, 3), device=task).numpy().tolist() for i, task in tasks]

    assert shards() == [[0, 1], [2, 3], [4, 5]]
    np.save(roots[0] / "a.npy", -np.arange(6))
    shutil.copystat(roots[1] / "a.npy", roots[0] / "a.npy")
    with two_files():
        shards()


def test_a_shared_file_may_be_replaced_between_its_users(ctx, roots, monkeypatch):
    monkeypatch.chdir(roots[0])
    for value, device in enumerate([HERE, ctx.tasks[0], ctx.tasks[2], HERE]):
        np.save("a.npy", value)
        assert int(rl.load("a.npy", device=device)) == value
        rl.save("a.npy", -value, device=ctx.tasks[2])
        assert int(rl.load("a.npy")) == -value
