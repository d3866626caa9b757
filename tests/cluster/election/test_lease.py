"""The Lease election, against a real API server."""

import concurrent.futures
import contextlib
import json
import logging
import uuid

import pytest

import ringleader as rl
from ringleader.cluster.election.lease_store import LeaseRecord, LeaseStore
from ringleader.cluster.rpc import loop
from ringleader.core.deadline import Deadline
from ringleader.errors import AbortedError, DeadlineExceededError
from tests.cluster.bootstrap.test_running_job import PUPPET, regroup
from tests.deploy.control_plane import control_plane
from tests.harness.groups import ranks_of
from tests.harness.processes import (
    finish,
    frozen,
    hear,
    python,
    rank_processes,
    servers,
    started,
    tell,
)
from tests.harness.waiting import eventually

pytestmark = pytest.mark.apiserver


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture
def lease(plane, monkeypatch):
    name = f"lease-{uuid.uuid4().hex[:8]}"
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    monkeypatch.setenv("RINGLEADER_LEASE", name)
    return name


def leaders(running):
    return [s for s in running if (n := s._worker.control_plane)._elector.leader == n.identity.task]


def test_of_many_writes_that_race_one_succeeds(lease):
    def write(holder, version):
        with contextlib.closing(LeaseStore(lease)) as store, contextlib.suppress(AbortedError):
            base = store.read() if version else LeaseRecord()
            return base.version == version and store.write(base._replace(holder=holder, duration=4))
        return None

    version = ""
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for _ in ("creating", "replacing"):
            (winner,) = filter(None, pool.map(write, "abcdef", [version] * 6))
            version = winner.version


def test_one_of_two_ranks_survives_its_leader_and_takes_it_back(lease):
    source = """
        world = rl.init()
        while True:
            print(world.epoch > 0, world.size, world.leader[-1])
            exec(input())
            world = world.regroup()
    """
    with rank_processes(2, source) as ranks:
        (answer,) = {hear(rank) for rank in ranks}
        leader, other = int(answer[-1]), 1 - int(answer[-1])
        ranks[leader].kill()
        tell(ranks[other])
        assert hear(ranks[other]) == f"True 1 {other}"
        ranks.restart(leader)
        tell(ranks[other], "any(iter(world.should_regroup, None))")
        assert [hear(rank) for rank in ranks] == [f"True 2 {other}"] * 2


def test_the_lease_remembers_an_eviction_for_a_leader_that_does_not(lease, plane):
    source = """
        world = rl.init()
        print("ready")
        for line in sys.stdin:
            try:
                world = world.regroup(timeout=float(line))
                print(world.size)
            except TimeoutError as error:
                print(error)
    """
    with rank_processes(2, source, RINGLEADER_LIVENESS_TIMEOUT="2") as ranks:
        assert [hear(rank) for rank in ranks] == ["ready"] * 2
        with frozen(ranks[1].pid):
            tell(ranks[0], "30")
            assert hear(ranks[0]) == "1"
        # Only the frozen rank and the Lease now know of the group that is running.
        with frozen(ranks[0].pid):

            def is_fenced():
                tell(ranks[1], "2")
                answer = hear(ranks[1])
                assert answer != "1"
                return "went on without it" in answer

            eventually(is_fenced)


def test_the_lease_tells_a_restarted_leader_of_a_task_that_joined(lease):
    with rank_processes(1, PUPPET) as ranks:
        hear(ranks[0])
        with started(python(PUPPET), RINGLEADER_JOIN=ranks.addresses[0]) as joiner:
            both = regroup(ranks, [joiner])
            ranks.restart(0)
            assert regroup([joiner], ranks) == both


def test_a_rank_that_just_exits_releases_the_lease_in_silence(lease, plane):
    with rank_processes(1, "print(rl.init().size)") as ranks:
        assert finish(ranks[0]) == "1"
    assert not plane.get("lease", lease)["spec"].get("holderIdentity")


def test_a_leader_that_stops_releases_the_lease(lease, plane):
    with servers(2) as (_, running):
        (first,) = eventually(lambda: leaders(running))
        running.remove(first)
        first.stop()
        holder = plane.get("lease", lease)["spec"].get("holderIdentity", "")
        assert not holder or holder.startswith(running[0]._server_def.task)
        eventually(lambda: leaders(running))


@pytest.mark.parametrize("year", [1999, 2999])
def test_another_holders_clock_makes_no_difference(lease, plane, year):
    def renew(second):
        spec = {"holderIdentity": "somebody", "leaseDurationSeconds": 5}
        spec["renewTime"] = f"{year}-01-01T00:00:{second:02}.000000Z"
        whole = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec}
        plane.kubectl("apply", "-f-", input=json.dumps(whole | {"metadata": {"name": lease}}))

    renew(0)
    with servers(1) as (spec, running):
        for second in range(1, 7):
            with pytest.raises(DeadlineExceededError, match="held by somebody, of another cluster"):
                _leader(running[0], 1)
            renew(second)
        assert _leader(running[0], 30) == spec.tasks[0]


def _leader(server, timeout):
    return loop.run(server._worker.control_plane.find_leader(Deadline(timeout)))


def test_without_the_api_server_nobody_leads_and_groups_go_on(lease, plane, caplog):
    with ranks_of(2) as ranks:
        with frozen(plane.apiserver.pid), caplog.at_level(logging.WARNING):
            planes = [group._communicator.mesh.plane.control_plane for group in ranks.groups]
            eventually(lambda: not any(control_plane._elector.leader for control_plane in planes))
            eventually(
                lambda: all(
                    "API server" in control_plane._elector.no_leader_reason
                    for control_plane in planes
                )
            )
            assert ranks.results(lambda g: g.all_reduce(1)) == [2, 2]
            for error in ranks.errors(lambda g: g.regroup(timeout=0.5)):
                assert "no leader: cannot reach the API server" in str(error)
        assert [group.size for group in ranks.regroup()] == [2, 2]


def test_a_deleted_lease_is_made_again_with_never_two_leaders(lease, plane):
    with servers(3) as (_, running):
        eventually(lambda: leaders(running))
        plane.kubectl("delete", "lease", lease)

        def is_back():
            assert len(leaders(running)) <= 1
            return plane.get("lease", lease) if lease in plane.kubectl("get", "leases") else None

        eventually(is_back)
        eventually(lambda: leaders(running))


def test_missing_rights_are_explained(lease, plane, tmp_path, monkeypatch):
    plane.kubectl("create", "serviceaccount", lease)
    config = json.loads(plane.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = token = plane.kubectl("create", "token", lease).strip()
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(DeadlineExceededError, match="needs get and update on it") as error:
        rl.init(timeout=2)
    assert token not in str(error.value)


def test_a_pod_sends_its_service_accounts_token(lease, plane, tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    config = json.loads(plane.kubeconfig.read_text())
    (tmp_path / "token").write_text(config["users"][0]["user"]["token"])
    (tmp_path / "namespace").write_text("default")
    host, port = config["clusters"][0]["cluster"]["server"].removeprefix("https://").split(":")
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(plane.folder / "ca.pem"))
    monkeypatch.setattr(
        "ringleader.cluster.election.lease_store._OWN_NAMESPACE", tmp_path / "namespace"
    )
    with contextlib.closing(LeaseStore(lease)) as store:
        store.write(LeaseRecord(holder="a pod", duration=4))
        assert store.read().holder == "a pod"
