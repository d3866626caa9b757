import contextlib
import errno
import json
import os
import shutil
import time

import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import DataLossError
from ringleader.storage.checkpoints import locks, parts
from ringleader.storage.files import own_files
from ringleader.storage.filesystems import local
from ringleader.storage.urls import Url
from tests.harness.processes import finish, hear, python, started

X = {"x": np.arange(3)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_last_bit(path):
    with open(path, "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(bytes([path.read_bytes()[-1] ^ 1]))


@pytest.mark.parametrize(
    ("name", "damage", "length"),
    [
        ("manifest.json", flip_last_bit, 1),
        ("manifest.json", os.unlink, 1),
        ("part-0.safetensors", os.unlink, 1),
        ("part-0.safetensors", flip_last_bit, 1),
        ("part-0.safetensors", flip_last_bit, 600_000),
    ],
)
def test_a_damaged_step_does_not_count_toward_keep(tmp_path, name, damage, length):
    checkpoint = rl.Checkpoint(tmp_path, keep=2)
    for step in (1, 2):
        checkpoint.save(step, {"x": np.zeros(length)})
    damage(next(tmp_path.glob(f"step-*2/*/{name}")))
    checkpoint.save(3, X)
    assert checkpoint.restore(1)[1]["x"].shape == (length,)
    checkpoint.save(4, X)
    assert sorted(os.listdir(tmp_path)) == ["step-0000000003", "step-0000000004"]


def test_a_large_step_is_read_again_only_once_a_restore_has_failed(tmp_path, monkeypatch):
    checkpoint, fill, reads = rl.Checkpoint(tmp_path, keep=2), parts._fill, []

    def decayed(reader, piece, *rest):
        reads.append(piece)
        return fill(reader, piece._replace(crc32=[0, 0]), *rest)

    monkeypatch.setattr(parts, "_fill", decayed)
    for step in (1, 2, 3):
        checkpoint.save(step, {"x": np.zeros(600_000)})
    assert not reads and checkpoint.steps() == [2, 3]
    with pytest.raises(DataLossError):
        checkpoint.restore()
    checkpoint.save(4, X)
    assert checkpoint.steps() == [2, 3, 4]


@pytest.mark.parametrize("linked", ["step-*", "step-*/*", "step-*/*/*"])
@pytest.mark.parametrize("first", [1, 2])
def test_another_runs_files_behind_a_link_are_left_alone(tmp_path, linked, first):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    rl.Checkpoint(theirs).save(1, X)
    for path in theirs.glob(linked):
        (link := ours / path.relative_to(theirs)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    before, checkpoint = contents(theirs), rl.Checkpoint(ours, keep=1)
    assert checkpoint.restore()[1]["x"].tolist() == [0, 1, 2]
    for step in (first, 3):
        checkpoint.save(step, [step])
        assert checkpoint.restore() == (step, [step]) and checkpoint.steps() == [step]
    assert contents(theirs) == before and len(os.listdir(ours)) == 1


@contextlib.contextmanager
def paused_save(folder, step):
    """A process that has written a part under its hidden name, and goes on at a line of input."""
    source = f"""
        import os, numpy as np, ringleader as rl
        replace = os.replace

        def pause(draft, path):
            os.replace = replace
            input("paused\\n")
            replace(draft, path)

        os.replace = pause
        rl.Checkpoint({str(folder)!r}).save({step}, [np.arange(3)])
    """
    with started(python(source)) as process:
        assert hear(process) == "paused"
        yield process


def test_a_killed_saves_parts_go_before_the_next_writes(tmp_path):
    for step in (9, 3):
        with paused_save(tmp_path, step):
            assert len(list(tmp_path.rglob("*.part"))) == 1
    rl.Checkpoint(tmp_path).save(4, X)
    assert os.listdir(tmp_path) == ["step-0000000004"]


@pytest.mark.slow
@pytest.mark.parametrize("has_locks", [True, False])
def test_a_running_save_is_never_touched(tmp_path, monkeypatch, has_locks):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if not has_locks:
        monkeypatch.setattr(locks.fcntl, "flock", unsupported)
    checkpoint = rl.Checkpoint(tmp_path, keep=1)
    with paused_save(tmp_path, 1) as slow, paused_save(tmp_path, 2):
        before = contents(tmp_path)
        for step in (1, 2, 3):
            checkpoint.save(step, X)
        assert before.items() < contents(tmp_path).items()
        finish(slow, "\n")
    assert checkpoint.restore(1)[1][0].tolist() == [0, 1, 2]
    checkpoint.save(4, X)
    assert os.listdir(tmp_path) == ["step-0000000004"]


def test_what_version_1_left_is_removed(tmp_path):
    (left := tmp_path / "step-0000000009/000001-1798214613-adbfaacf").mkdir(parents=True)
    (left / ".0123456789abcdef.part").touch()
    rl.Checkpoint(tmp_path).save(4, X)
    assert os.listdir(tmp_path) == ["step-0000000004"]


@pytest.mark.parametrize(
    ("scheme", "step", "age", "stays"),
    [
        ("", 9, 10, True),
        ("", 9, 200, False),
        ("memory://", 1, 200, True),
        ("memory://", 1, 4000, False),
        ("memory://", 9, 4000, True),
        ("memory://", 9, 8 * 86400, False),
    ],
)
def test_another_hosts_try_is_given_time(tmp_path, scheme, step, age, stays):
    checkpoint, folder = rl.Checkpoint(f"{scheme}{tmp_path}"), Url.parse(f"{scheme}{tmp_path}")
    checkpoint.save(2, X)
    began = int(time.time()) - age
    path = f"step-{step:010}/000001-{began}-adbfaacf"
    theirs = {f".{path.replace('/', '-')}.lock", f"{path}/part-0.safetensors"}
    for name in theirs:
        own_files().write(folder.child(name), [json.dumps(["elsewhere", 1, 0]).encode()])
        if not scheme:
            os.utime(tmp_path / name, (began, began))
    checkpoint.save(3, X)
    left = own_files().find(folder)
    own_files().remove(folder, left)
    assert theirs & set(left) == (theirs if stays else set()) and len(left) == 4 + 2 * stays


@pytest.mark.parametrize("keep", [None, 200])
def test_a_save_looks_into_few_of_many_steps(tmp_path, monkeypatch, keep):
    checkpoint = rl.Checkpoint(tmp_path, keep=keep)
    for step in range(180, 200):
        checkpoint.save(step, {})
    for step in range(180):
        shutil.copytree(tmp_path / "step-0000000199", tmp_path / f"step-{step:010}")
    find, seen = local.LocalBackend.find, set()
    monkeypatch.setattr(local.LocalBackend, "find", lambda b, url: seen.add(url) or find(b, url))
    checkpoint.save(200, {})
    assert checkpoint.restore() == (200, {})
    assert len(seen) < 25 and Url("", str(tmp_path)) not in seen
    assert checkpoint.steps() == [*range(bool(keep), 201)]
