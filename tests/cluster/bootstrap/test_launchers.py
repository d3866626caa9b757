"""What each launcher's variables mean. Names here are only parsed."""

import json

import pytest

import ringleader as rl
from ringleader.cluster.bootstrap import launchers
from ringleader.cluster.bootstrap.rendezvous_spec import ports_for_master_port
from ringleader.cluster.config.address import Address
from ringleader.errors import FailedPreconditionError, RingleaderError

BATCH = {"SLURM_JOB_ID": 812, "SLURM_PROCID": 0, "SLURM_NTASKS": 64}
BATCH |= {"SLURM_JOB_NODELIST": "n[001-064]", "SLURM_TASKS_PER_NODE": "1(x64)"}
SRUN = BATCH | {"SLURM_STEP_ID": 3, "SLURM_PROCID": 5, "SLURM_STEP_NUM_TASKS": 8}
SRUN |= {"SLURM_STEP_NODELIST": "n[009-011],b04-[09-10]"}
SRUN |= {"SLURM_STEP_TASKS_PER_NODE": "2(x3),1(x2)"}
TORCHRUN = {"RANK": 1, "WORLD_SIZE": 3}
INDEXED = {"JOB_COMPLETION_INDEX": 2, "WORLD_SIZE": 3}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4}
PMI = {"PMI_RANK": 4, "PMI_SIZE": 6}
ELASTIC = {"TORCHELASTIC_RUN_ID": "none"}
ONE_TASK = SRUN | {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
MASTER = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}


@pytest.fixture
def given(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


def tf_config(cluster, job="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


def addresses_from_env():
    return [Address.parse(text) for text in rl.ServerDef.from_env().cluster.as_dict()["worker"]]


def test_a_slurm_step_lists_every_task(given):
    given(SRUN | {"SLURM_NODEID": 2})
    where = addresses_from_env()
    hosts = ["n009", "n009", "n010", "n010", "n011", "n011", "b04-09", "b04-10"]
    assert [address.host for address in where] == hosts
    assert len(set(where)) == 8 and rl.ServerDef.from_env().task_index == 5


def test_slurm_may_deal_tasks_out_cyclically(given):
    given(SRUN | {"SLURM_DISTRIBUTION": "cyclic", "SLURM_NODEID": 0})
    hosts = ["n009", "n010", "n011", "b04-09", "b04-10", "n009", "n010", "n011"]
    assert [address.host for address in addresses_from_env()] == hosts


def test_neighbouring_slurm_jobs_and_steps_share_no_port(given):
    ports = []
    for job, step in [(812, 0), (812, 1), (813, 0), (813, 1)]:
        given(SRUN | {"SLURM_JOB_ID": job, "SLURM_STEP_ID": step})
        ports += [address.port for address in addresses_from_env()[:2]]
    assert len(set(ports)) == 8


def test_a_slurm_step_on_one_node_uses_loopback(given):
    given(SRUN | {"SLURM_STEP_NODELIST": "n009", "SLURM_STEP_TASKS_PER_NODE": 8})
    assert {address.host for address in addresses_from_env()} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "variables",
    [
        {"RINGLEADER_CLUSTER": "j-0.j:2222,j-1.j:2222,j-2.j:2222", "JOB_COMPLETION_INDEX": 2},
        {"RINGLEADER_CLUSTER": "j-{index}.j:2222"} | INDEXED,
        {"RINGLEADER_CLUSTER": "j-{index}.j:2222", "RINGLEADER_TASK": 2, "WORLD_SIZE": 3},
        {"RINGLEADER_CLUSTER": "j-{index}.j:2222", "PMI_RANK": 2, "PMI_SIZE": 3, "WORLD_SIZE": 3},
        {"RINGLEADER_CLUSTER": "j-{index}.j:2222", "RINGLEADER_TASK": 2} | TORCHRUN | {"RANK": 2},
    ],
)
def test_a_launchers_rank_picks_from_a_list_or_a_pattern(given, variables):
    given(variables)
    pods = [f"j-{index}.j:2222" for index in range(3)]
    assert rl.ServerDef.from_env() == rl.ServerDef({"worker": pods}, task_index=2)


@pytest.mark.parametrize(
    ("variables", "rank", "size"),
    [
        (PMI | OPEN_MPI | INDEXED | SRUN | TORCHRUN | ELASTIC, 1, 3),
        # A program that srun or mpirun started has started ranks of its own.
        (SRUN | TORCHRUN, 1, 3),
        (OPEN_MPI | {"RANK": 7, "WORLD_SIZE": 8}, 7, 8),
        (OPEN_MPI | TORCHRUN | {"LOCAL_RANK": 1}, 1, 3),
        (INDEXED | TORCHRUN, 1, 3),
        (INDEXED | SRUN, 5, 8),
        (INDEXED | BATCH, 2, 3),
        (INDEXED | OPEN_MPI, 3, 4),
        (OPEN_MPI | BATCH | {"PMIX_RANK": 3}, 3, 4),
        (SRUN | {"PMI_RANK": 5, "PMI_SIZE": 8, "PMIX_RANK": 5}, 5, 8),
        (PMI, 4, 6),
        ({"PMI_ID": 4, "PMI_PORT": "127.0.0.1:1", "PMI_SIZE": 6}, 4, 6),
        ({"MV2_COMM_WORLD_RANK": 1, "MV2_COMM_WORLD_SIZE": 2}, 1, 2),
        ({"PMIX_RANK": 1, "WORLD_SIZE": 2}, 1, 2),
        # The step is that of mpirun's daemons.
        (OPEN_MPI | SRUN | {"PRTE_LAUNCHED": 1, "PMI_RANK": 5, "PMI_SIZE": 8}, 3, 4),
        (PMI | SRUN | {"MPI_LOCALNRANKS": 2}, 4, 6),
        # What has one process, or names no cluster, hides nothing.
        (PMI | ONE_TASK, 4, 6),
        (OPEN_MPI | {"JOB_COMPLETION_INDEX": 0, "WORLD_SIZE": 1}, 3, 4),
        (TORCHRUN | {"TF_CONFIG": '{"environment": "cloud"}'}, 1, 3),
        (OPEN_MPI | tf_config({}, "chief"), 3, 4),
        (SRUN | tf_config({"worker": [], "ps": []}), 5, 8),
    ],
)
def test_the_innermost_launcher_counts(given, variables, rank, size):
    given(variables | MASTER)
    rendezvous_spec = launchers.describe()
    assert (rendezvous_spec.rank, rendezvous_spec.size) == (rank, size)


THREE = {"master": ["a:1"], "worker": ["b:1", "c:1"]}
LISTED = {"RINGLEADER_CLUSTER": "a:1,b:1,c:1"}


@pytest.mark.parametrize(
    "variables",
    [
        tf_config(THREE) | TORCHRUN,
        tf_config(THREE) | {"RANK": 0, "WORLD_SIZE": 1},
        tf_config(THREE) | ONE_TASK,
        tf_config(THREE) | BATCH,
        tf_config(THREE) | LISTED | TORCHRUN,
        # The launcher started only the workers, or the parameter server too.
        tf_config(THREE) | {"PMI_RANK": 0, "PMI_SIZE": 2},
        tf_config(THREE | {"ps": ["d:1"]}) | OPEN_MPI,
        LISTED | {"RINGLEADER_TASK": 1} | INDEXED,
        LISTED | {"RINGLEADER_TASK": 1, "TF_CONFIG": "{}"},
    ],
)
def test_sources_that_agree(given, variables):
    given(variables)
    found = rl.ServerDef.from_env()
    assert found.cluster.address(found.task) == "b:1"


@pytest.mark.parametrize(
    ("variables", "one", "other"),
    [
        (tf_config({"chief": ["a:1"]}, "chief") | TORCHRUN, "TF_CONFIG lists a:1", "rank 1 of 3"),
        (tf_config(THREE) | OPEN_MPI, "TF_CONFIG", "OMPI_COMM_WORLD_SIZE"),
        (tf_config(THREE, index=1) | TORCHRUN, "task:1", "rank 1 of 3"),
        (tf_config(THREE, "evaluator") | TORCHRUN, "TF_CONFIG", "RANK"),
        ({"TF_CONFIG": '{"cluster": {"ps": ["a:1"]}}'} | TORCHRUN, "TF_CONFIG", "RANK"),
        (LISTED | {"RINGLEADER_TASK": 0} | TORCHRUN, "RINGLEADER_CLUSTER", "RANK"),
        (LISTED | {"RINGLEADER_TASK": 0} | SRUN, "RINGLEADER_CLUSTER", "SLURM_PROCID"),
        (LISTED | {"RINGLEADER_TASK": 0} | tf_config(THREE), "RINGLEADER_CLUSTER", "TF_CONFIG"),
        ({"RINGLEADER_CLUSTER": "z:1"} | tf_config(THREE), "z:1", "TF_CONFIG"),
        (OPEN_MPI | {"RANK": 0, "WORLD_SIZE": 1}, "rank 0 of 1", "rank 3 of 4"),
        (SRUN | {"RANK": 0, "WORLD_SIZE": 1}, "rank 0 of 1", "rank 5 of 8"),
        (OPEN_MPI | {"RANK": 0, "WORLD_SIZE": 4}, "rank 0 of 4", "rank 3 of 4"),
        (OPEN_MPI | PMI, "OMPI_COMM_WORLD_RANK", "PMI_RANK"),
    ],
)
def test_sources_that_disagree_are_both_named(given, variables, one, other):
    given(variables | MASTER)
    with pytest.raises(FailedPreconditionError, match=f"disagrees.*{one}.*, but .*{other}"):
        rl.ServerDef.from_env()


def test_a_file_must_agree_with_the_rest(given, tmp_path):
    (tmp_path / "def").write_bytes(rl.ServerDef({"worker": ["127.0.0.1:0"]}).to_bytes())
    given({"RINGLEADER_SERVER_DEF": tmp_path / "def"} | TORCHRUN)
    with pytest.raises(FailedPreconditionError, match="def lists .*rank 1 of 3"):
        rl.init(timeout=0)


def test_a_client_ignores_its_launcher_but_not_a_second_cluster(given):
    given({"RINGLEADER_CLUSTER": "b:1"} | tf_config(THREE) | OPEN_MPI)
    assert launchers.describe_for_client().addresses == [("b", 1)]
    given({"RINGLEADER_CLUSTER": "z:1"})
    with pytest.raises(FailedPreconditionError, match="z:1, but TF_CONFIG"):
        launchers.describe_for_client()


def test_master_ports_leave_torchs_stores_and_each_other_alone():
    ports = [port for master in range(29400, 29600) for port in ports_for_master_port(master)]
    assert len(set(ports)) == len(ports) and max(ports) < 29400
    assert all(port not in ports_for_master_port(port) for port in range(1, 65536))


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": 0, "WORLD_SIZE": 1} | MASTER,
        {"JOB_COMPLETION_INDEX": 0, "WORLD_SIZE": 1},
        {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 1},
        SRUN | {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1},
        SRUN | {"RANK": 0, "WORLD_SIZE": 1} | ELASTIC,
        SRUN | {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 1, "PRTE_LAUNCHED": 1},
        {"TF_CONFIG": '{"environment": "cloud"}'},
        BATCH | MASTER,
        BATCH | {"SLURM_STEP_ID": 4294967290},
    ],
)
def test_a_lone_process_is_a_group_of_one(given, variables):
    given(variables)
    assert len(rl.ServerDef.from_env().cluster.tasks) == 1
    with rl.init() as world:
        assert world.size == 1
    with pytest.raises(FailedPreconditionError, match="describes no cluster"):
        rl.connect()


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        (TORCHRUN, "WORLD_SIZE is 3, .*RINGLEADER_RENDEZVOUS.*MASTER_ADDR and MASTER_PORT"),
        (INDEXED, "WORLD_SIZE is 3, .*RINGLEADER_RENDEZVOUS"),
        (OPEN_MPI | BATCH, "OMPI_COMM_WORLD_SIZE is 4, .*RINGLEADER_RENDEZVOUS"),
        (PMI | {"MASTER_ADDR": "127.0.0.1"}, "PMI_SIZE is 6, .*MASTER_PORT"),
        ({"WORLD_SIZE": 2}, "RANK is not set"),
        ({"WORLD_SIZE": 2} | ONE_TASK, "RANK is not set"),
        ({"WORLD_SIZE": 2, "TF_CONFIG": "{}"}, "RANK is not set"),
        ({"RINGLEADER_TASK": 0}, "RINGLEADER_CLUSTER is not"),
        ({"PMIX_RANK": 0}, "PMIX_RANK is set, but WORLD_SIZE is not"),
        ({"PMI_ID": 1}, "PMI_ID is set, but PMI_PORT is not"),
        (tf_config({}, index=1), "worker 1 and lists no other"),
        (tf_config({"worker": {"0": "a:1"}, "ps": ["b:1"]}), "worker 0 and lists no other"),
        ({"RANK": 1}, "WORLD_SIZE is not"),
        ({"JOB_COMPLETION_INDEX": 0}, "WORLD_SIZE is not"),
        ({"RINGLEADER_RENDEZVOUS": "127.0.0.1:1"}, "needs a launcher's rank and size"),
        (TORCHRUN | {"RANK": 3}, "^RANK: must be from 0 to 2"),
        (TORCHRUN | {"WORLD_SIZE": "1:4"}, "^WORLD_SIZE: expected a whole number"),
        (TORCHRUN | MASTER | {"MASTER_PORT": 0}, "^MASTER_PORT: must be"),
        (TORCHRUN | MASTER | {"MASTER_ADDR": "a b"}, "^MASTER_ADDR: "),
        (TORCHRUN | {"RINGLEADER_RENDEZVOUS": "::1:80"}, "^RINGLEADER_RENDEZVOUS: .*brackets"),
        (TORCHRUN | {"RINGLEADER_RENDEZVOUS": "127.0.0.1:0"}, "^RINGLEADER_RENDEZVOUS: .*port 0"),
        ({"RINGLEADER_CLUSTER": "j-{index}:1"}, "^RINGLEADER_CLUSTER: .*needs WORLD_SIZE"),
        (INDEXED | {"RINGLEADER_CLUSTER": "a:1,b:1"}, "WORLD_SIZE is 3, but .* lists 2"),
        ({"JOB_COMPLETION_INDEX": 2, "RINGLEADER_CLUSTER": "a:1,b:1"}, "^JOB_COMPLETION_INDEX: "),
        (SRUN | {"SLURM_STEP_NODELIST": "n[1-"}, "^SLURM_STEP_NODELIST: expected hosts"),
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, "^SLURM_STEP_TASKS_PER_NODE: .*lists 5"),
        (SRUN | {"SLURM_NODEID": 1}, "^SLURM_NODEID: .*RINGLEADER_RENDEZVOUS"),
        ({"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}, "SLURM_STEP_NODELIST is not set"),
    ],
)
def test_what_is_wrong_or_missing_is_one_line(given, variables, reason):
    given(variables)
    with pytest.raises(RingleaderError, match=reason) as raised:
        rl.init(timeout=0)
    assert "\n" not in str(raised.value)


def test_a_client_cannot_stand_in_for_a_rank(given):
    given(TORCHRUN | MASTER)
    with pytest.raises(FailedPreconditionError, match="call init first"):
        rl.connect()
