"""Saves of one step by several processes."""

import contextlib

import ringleader as rl
from tests.harness.processes import finish, hear, python, started, tell

SAVER = """
    import sys, ringleader as rl
    checkpoint = rl.Checkpoint(sys.argv[1])
    print("ready")
    for line in sys.stdin:
        try:
            print(checkpoint.restore() if line == "\\n" else checkpoint.save(1, [int(line)]))
        except rl.errors.AlreadyExistsError:
            print("refused")
"""


@contextlib.contextmanager
def saver(folder, **variables):
    with started([*python(SAVER), folder], **variables) as process:
        assert hear(process) == "ready"
        yield process


def test_a_rank_is_refused_even_once_the_other_has_exited(tmp_path):
    with saver(tmp_path, RANK="0") as first, saver(tmp_path, RANK="1") as second:
        assert finish(first, "10\n") == "None"
        assert finish(second, "11\n").split() == ["refused"]
    with saver(tmp_path, RANK="1") as restarted:
        assert finish(restarted, "12\n13\n").split() == ["None", "None"]
    assert rl.Checkpoint(tmp_path).restore() == (1, [13])
    rl.Checkpoint(tmp_path).save(1, [14])


def test_a_process_replaces_a_living_ones_step_only_once_it_has_seen_it(tmp_path):
    with saver(tmp_path) as other:
        rl.Checkpoint(tmp_path).save(1, [10])
        for line, answer in [(11, "refused"), ("", "(1, [10])"), (11, "None")]:
            tell(other, line)
            assert hear(other) == answer
        finish(other)
    rl.Checkpoint(tmp_path).save(1, [12])
    assert rl.Checkpoint(tmp_path).restore() == (1, [12])
