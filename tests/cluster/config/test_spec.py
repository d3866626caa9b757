import pytest

import ringleader as rl
from ringleader.cluster.config.address import Address


def test_tasks_go_chief_first_and_in_numeric_order():
    spec = rl.ClusterSpec(
        {"worker": {10: "c:1", "2": "b:1"}, "a": ["d:1"], "chief": ["a:1"], "ps": []}
    )
    names = [("chief", 0), ("a", 0), ("worker", 2), ("worker", 10)]
    assert spec.tasks == [f"/job:{job}/replica:0/task:{index}" for job, index in names]
    assert spec.as_dict() == {
        "chief": ["a:1"],
        "a": ["d:1"],
        "ps": [],
        "worker": {2: "b:1", 10: "c:1"},
    }
    assert rl.ClusterSpec(spec.as_dict()) == spec
    assert spec.address("/task:10") == "c:1"
    with pytest.raises(rl.errors.InvalidArgumentError, match="ambiguous"):
        spec.address("/task:0")


@pytest.mark.parametrize(
    ("jobs", "reason"),
    [
        ({}, "no tasks"),
        (["a:1"], "expected jobs"),
        ({"w": "a:1"}, r"cluster\.w: expected a list"),
        ({"my-job": ["a:1"]}, "job name 'my-job'"),
        ({"w": ["a"]}, r"cluster\.w\[0\]: 'a' is not an address"),
        ({"w": ["a:70000"]}, "up to 65535"),
        ({"w": ["::1:2222"]}, r"brackets.*\[::1\]:2222"),
        ({"w": ["a\x1b:1"]}, r"a\\x1b"),
        ({"w": {-1: "a:1"}}, "must be from 0"),
        ({"w": {1: "a:1", "1": "b:1"}}, "twice"),
        ({"w": ["a:1", "A:1"]}, "share"),
        ({"w": ["a:0", "b:1"]}, "port 0"),
    ],
)
def test_a_bad_cluster_is_explained(jobs, reason):
    with pytest.raises(rl.errors.InvalidArgumentError, match=reason):
        rl.ClusterSpec(jobs)


def test_a_loopback_address_is_listened_for_only_on_loopback():
    assert Address.parse("127.0.0.2:1").interfaces() == ["127.0.0.2"]
    assert set(Address.parse("LOCALHOST:1").interfaces()) <= {"127.0.0.1", "::1"}
