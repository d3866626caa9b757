import json
from pathlib import Path

import pytest

import ringleader as rl
from ringleader.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

SAMPLES = Path(__file__).parent / "tensorflow_2_22"
THREE = rl.ServerDef(
    {"worker": ["localhost:2222", "localhost:2223", "localhost:2224"]},
    "worker",
    1,
    cpu_count=2,
    operation_timeout=30,
)
SPARSE = rl.ServerDef(
    {
        "chief": ["[::1]:2222"],
        "ps": ["localhost:2225"],
        "worker": {0: "localhost:2223", 10: "localhost:2224"},
    },
    "worker",
    10,
)
TWO = {"worker": ["a:1", "b:1"]}


def load(tmp_path, content):
    path = tmp_path / "def"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rl.ServerDef.from_file(path)


@pytest.mark.parametrize("suffix", ["pb", "pbtxt", "json"])
def test_tensorflows_files_load(suffix):
    assert rl.ServerDef.from_file(SAMPLES / f"three_workers.{suffix}") == THREE
    assert rl.ServerDef.from_file(SAMPLES / f"sparse_ps.{suffix}") == SPARSE


def test_settings_survive_as_bytes():
    settings = {"cpu_count": 3, "intra_op_threads": 4, "inter_op_threads": 5, "port": 6}
    settings |= {"operation_timeout": 0.007, "cluster_id": "x"}
    original = rl.ServerDef(TWO, task_index=1, group_leader="/task:1", **settings)
    copy = rl.ServerDef.from_bytes(original.to_bytes())
    assert {name: getattr(copy, name) for name in settings} == settings
    assert copy.group_leader == copy.task == "/job:worker/replica:0/task:1"


def test_the_longest_operation_timeout_is_no_limit():
    forever = f"default_session_config {{ operation_timeout_in_ms: {2**63 - 1} }}"
    loaded = rl.ServerDef.from_bytes((CLUSTER + forever).encode())
    assert loaded.operation_timeout is None
    assert loaded == rl.ServerDef.from_bytes(loaded.to_bytes())


def test_the_chief_is_the_default_leader():
    assert SPARSE.group_leader == "/job:chief/replica:0/task:0"
    assert rl.ServerDef({"ps": ["c:1"], **TWO}, "ps").group_leader == "/job:worker/replica:0/task:0"


@pytest.mark.parametrize("suffix", ["pbtxt", "json"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("task_index", "Task_Index").replace("taskIndex", "TASK_INDEX"),
        lambda text: text.replace("cluster", "Cluster").replace('"CPU"', '"cpu"'),
    ],
)
def test_files_load_however_they_were_saved(tmp_path, suffix, save):
    assert load(tmp_path, save((SAMPLES / f"three_workers.{suffix}").read_text())) == THREE


@pytest.mark.parametrize(
    ("suffix", "right", "wrong", "meant"),
    [
        ("pbtxt", "task_index", "task_indx", "task_index"),
        ("pbtxt", "task_index", "task", "task_index"),
        ("pbtxt", "device_count", "devce_count", "device_count"),
        ("pbtxt", "collective_group_leader", "group_leader", "collective_group_leader"),
        ("pbtxt", "tasks", "task", "tasks"),
        ("json", "jobName", "jobNmae", "job_name"),
        ("json", "cluster", "clsuter", "cluster"),
        ("json", "operationTimeoutInMs", "operationTimeoutMs", "operation_timeout_in_ms"),
    ],
)
def test_a_misspelt_field_gets_a_suggestion(tmp_path, suffix, right, wrong, meant):
    text = (SAMPLES / f"three_workers.{suffix}").read_text().replace(right, wrong)
    with pytest.raises(InvalidArgumentError, match=f"def: .*'{wrong}'; did you mean '{meant}'"):
        load(tmp_path, text)


def test_only_field_names_lose_their_case(tmp_path):
    text = 'CLUSTER < Job: [{Name: "Port" Tasks {Value: "A:1"}}, {NAME: "b"}] > JobName: "Port"'
    text += " # \u0412 has a byte that binary files have"
    assert load(tmp_path, text.encode("utf-16")) == rl.ServerDef({"Port": ["A:1"], "b": []})


def test_tensorflows_other_settings_are_passed_over(tmp_path):
    extra = """
        # job_nam: "a comment"
        replica: 0  some_future_thing { job_nam: "x" }
        cluster_device_filters { jobs { name: "w" } }
    """
    inner = """
        device_filters: ["/job:ps"]  allow_soft_placement: true  use_per_session_threads: true
        session_inter_op_thread_pool { num_threads: 1 }  cluster_def { }  rpc_options { }
        experimental {
            collective_nccl: true  executor_type: "x"  recv_buf_max_chunk: 1
            collective_deterministic_sequential_execution: true  coordination_config { }
    """
    text = (SAMPLES / "three_workers.pbtxt").read_text().replace("experimental {", inner)
    assert load(tmp_path, text + extra) == THREE


CLUSTER = 'cluster { job { name: "w" tasks { value: "a:1" } } }\n'


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "empty"),
        (b"\x0a\xff\x01\x00", "not a ServerDef"),
        ("{", "not valid JSON"),
        (b"# caf\xe9\n" + CLUSTER.encode(), "not UTF-8 text at byte 5: save it as UTF-8"),
        (CLUSTER + "\n\nport: 1 }", "line 4: "),
        (CLUSTER + "default_session_config {", 'line 2: default_session_config: Expected "}"'),
        (CLUSTER + "Task_Indx\n: 1", "line 2: unknown field 'Task_Indx'"),
        ('{"jobName": "a", "jobName": "b"}', "twice"),
        ('{"taskIndex": "x"}', "task_index"),
        ('job_name: "w"', "cluster: there are no tasks"),
        (CLUSTER + 'job_name: "x"', "job_name: the cluster has no job 'x'"),
        (CLUSTER + "task_index: 4", "task_index: job 'w' has no task 4"),
        (CLUSTER + 'task_index: "x"', "line 2: task_index: "),
        (CLUSTER + "default_session_config { device_count { key: 'CPU' } }", "device_count"),
        (CLUSTER + "default_session_config { operation_timeout_in_ms: -1 }", "operation_timeout"),
        (
            CLUSTER + "default_session_config {experimental {collective_group_leader: '/task:9'}}",
            "collective_group_leader",
        ),
        ("x {" * 5000, "nested"),
        (" " * (5 << 20), "limit"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_definition_is_one_line_with_the_file_and_the_field(tmp_path, content, reason):
    with pytest.raises(InvalidArgumentError, match=reason) as raised:
        load(tmp_path, content)
    assert str(raised.value).startswith(f"{tmp_path / 'def'}: ")
    assert "\n" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="absent: no such file"):
        rl.ServerDef.from_file(tmp_path / "absent")


@pytest.mark.parametrize(
    ("config", "job", "index", "size"),
    [
        (
            {"cluster": TWO, "task": {"type": "worker", "index": "1"}, "environment": "x"},
            "worker",
            1,
            2,
        ),
        (
            {"cluster": {"master": ["m:1"], "ps": [], **TWO}, "task": {"type": "master"}},
            "master",
            0,
            3,
        ),
        (
            {"cluster": {"worker": {"3": "a:1"}}, "task": {"type": "worker", "index": 3}},
            "worker",
            3,
            1,
        ),
        ({"cluster": TWO, "task": {"type": "evaluator", "index": 0}}, "evaluator", 0, 1),
        (
            {
                "sparseCluster": {"worker": {"1": "a:1"}, "ps": None},
                "task": {"type": "worker", "index": 1},
            },
            "worker",
            1,
            1,
        ),
        ({}, "worker", 0, 1),
    ],
)
def test_tf_config(monkeypatch, tmp_path, config, job, index, size):
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    found = rl.ServerDef.from_env()
    assert (found.job_name, found.task_index, len(found.cluster.tasks)) == (job, index, size)
    assert not config or load(tmp_path, json.dumps(config)) == found


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("{nope", "not valid JSON"),
        ({"cluster": TWO, "task": {"type": "worker", "index": 2}}, "task.index"),
        ({"cluster": TWO, "task": {"type": "worker"}}, "task.index: missing"),
        ({"cluster": TWO, "task": {"type": "wroker", "index": 0}}, "task.type.*mean 'worker'"),
        ({"cluster": TWO, "task": {"type": "worker", "idx": 0}}, "mean 'index'"),
        ({"clutser": TWO, "task": {"type": "worker", "index": 1}}, "mean 'cluster'"),
        ({"cluster": TWO}, "missing"),
    ],
)
def test_a_bad_tf_config_names_its_field(monkeypatch, tmp_path, config, reason):
    text = config if isinstance(config, str) else json.dumps(config)
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InvalidArgumentError, match=f"^TF_CONFIG: .*{reason}"):
        rl.ServerDef.from_env()
    with pytest.raises(InvalidArgumentError, match=reason):
        load(tmp_path, text)


def test_our_variables_come_before_tf_config(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{nope")
    monkeypatch.setenv("RINGLEADER_CLUSTER", "a:1, b:1")
    with pytest.raises(InvalidArgumentError, match="RINGLEADER_TASK"):
        rl.ServerDef.from_env()
    monkeypatch.setenv("RINGLEADER_TASK", "1")
    assert rl.ServerDef.from_env() == rl.ServerDef(TWO, "worker", 1)


def test_an_empty_environment_says_what_to_set():
    with pytest.raises(FailedPreconditionError, match="RINGLEADER_CLUSTER.*TF_CONFIG"):
        rl.ServerDef.from_env()
