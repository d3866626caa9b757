"""The image and the overlays, as real pods. Times are printed and not judged."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

import ringleader as rl
from tests.deploy.node import one_node, process_of
from tests.deploy.programs import run, until
from tests.deploy.tenant import DEPLOY, Tenant
from tests.harness.processes import is_gone, started

pytestmark = [pytest.mark.pods, pytest.mark.timeout(900)]
CLIENT, TRAINING = "job/ringleader-client", "job/ringleader-training"
EXAMPLE = DEPLOY.parent / "examples/elastic_training.py"
POD_LOGS = Path("/var/log/pods")


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    began = time.time()
    with one_node(tmp_path_factory.mktemp("node")) as running:
        say(f"the image is built and the node is ready after {time.time() - began:.0f} s")
        yield running


@contextlib.contextmanager
def new_tenant(plane):
    tenant = Tenant(plane, plane.folder)
    tenant.add_secrets()
    try:
        yield tenant
    finally:
        # Pods' logs go with the sandbox, and a failure needs them.
        shutil.copytree(POD_LOGS, plane.folder / "pods", dirs_exist_ok=True)
        (tenant.deploy / "events.txt").write_text(tenant.kubectl("get", "events"))
        tenant.kubectl("delete", "statefulsets,jobs", "--all", "--cascade=foreground")


@pytest.fixture
def tenant(plane):
    with new_tenant(plane) as made:
        yield made


def say(news):
    print(f"\n    {news}", flush=True)


def pods(tenant, component):
    found = tenant.get("pods", f"--selector=app.kubernetes.io/component={component}")["items"]
    return {pod["metadata"]["name"]: pod for pod in found}


def roll_out(tenant):
    tenant.kubectl("rollout", "status", "statefulset/ringleader", "--timeout=170s")


def output_of(tenant, job):
    """Wait for a Job to succeed, and return what its pods printed."""
    logs = {}

    def ending():
        conditions = tenant.get(job)["status"].get("conditions", [])
        # A Job that succeeds deletes the pods that are still running, and their logs with them.
        for pod in tenant.get("pods", f"--selector=job-name={job.removeprefix('job/')}")["items"]:
            for path in POD_LOGS.glob(f"*_{pod['metadata']['uid']}/*/*.log"):
                if path not in logs:
                    with contextlib.suppress(FileNotFoundError):
                        logs[path] = opened.enter_context(path.open())
        return {one["type"] for one in conditions} & {"Complete", "Failed"}

    with contextlib.ExitStack() as opened:
        ended = until(ending, f"{job} to end")
        # Each line has a time, a stream and a flag before its text.
        lines = sorted(line.split(" ", 3) for log in logs.values() for line in log)
    output = "".join(line[-1] for line in lines)
    assert ended == {"Complete"}, output
    return output


def logs_of(tenant, job):
    return tenant.kubectl("logs", f"--selector=job-name={job.removeprefix('job/')}", "--tail=-1")


def check_the_client(tenant, overlay, workers):
    tenant.apply(overlay)
    total = [[7.0 * workers, 10.0 * workers], [15.0 * workers, 22.0 * workers]]
    assert output_of(tenant, CLIENT).count(f"has {total}") == workers
    assert not tenant.get(CLIENT)["status"].get("failed")
    tenant.kubectl("delete", CLIENT, "--cascade=foreground")


def metrics_of(tenant, pod):
    path = f"/api/v1/namespaces/{tenant.name}/pods/{pod}:9090/proxy/metrics"
    samples = re.findall(r"^(\w+)\S* (\S+)$", tenant.kubectl("get", f"--raw={path}"), re.M)
    return {name: float(value) for name, value in samples}


def leader_of(tenant):
    def leaders():
        workers = pods(tenant, "worker").items()
        return [pod for name, pod in workers if metrics_of(tenant, name)["ringleader_leader"]]

    (leader,) = until(leaders, "a leader")
    return leader


def reports(tenant):
    """The watcher's successful all-reduces."""
    lines = tenant.kubectl("logs", CLIENT).splitlines()
    assert not any(line.startswith("Traceback") for line in lines), "\n".join(lines[-30:])
    return [json.loads(line) for line in lines if '"reduced"' in line]


def first_report(tenant, after):
    def found():
        return next((report for report in reports(tenant) if report["began"] > after), None)

    return until(found, "an all-reduce on every worker")


def test_nothing_starts_without_a_token(plane):
    tenant = Tenant(plane, plane.folder)
    tenant.apply("pool")
    missing = 'secret "ringleader-token" not found'
    until(lambda: missing in tenant.kubectl("get", "events"), "kubelet to miss the Secret")
    assert {pod["status"]["phase"] for pod in pods(tenant, "worker").values()} == {"Pending"}
    tenant.kubectl("delete", "statefulset/ringleader", "--cascade=foreground")


def test_the_manual_leads_to_an_all_reduce(plane, tmp_path, monkeypatch):
    page = (DEPLOY.parent / "docs/kubernetes.md").read_text()
    _build, prepare, start, *_training, add_tls = re.findall(r"```sh\n(.*?)```", page, re.S)
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(shutil.copy(plane.kubeconfig, tmp_path)))
    again = re.sub(r"(overlays/\w+)", r"\1-tls", start)
    try:
        for script in (prepare + start, f"{add_tls}kubectl delete {CLIENT}\n{again}"):
            output = run("bash", "-euo", "pipefail", "-c", script)
            assert output.count("has [[21.0, 30.0], [45.0, 66.0]]") == 3
            assert "3 of 3 tasks up" in output
    finally:
        run("kubectl", "delete", "statefulsets,jobs", "--all", "--cascade=foreground")


class TestAPool:
    @pytest.fixture(scope="class", params=["", "-tls"], ids=["token", "tls"])
    @staticmethod
    def pool(plane, request):
        """A ready pool, on which the client Job has succeeded and the watcher now runs."""
        with new_tenant(plane) as tenant:
            began = time.time()
            tenant.apply(f"pool{request.param}")
            roll_out(tenant)
            say(f"three workers are ready {time.time() - began:.1f} s after apply")
            check_the_client(tenant, f"client{request.param}", 3)
            say("the client Job has all-reduced")
            watcher = Path(__file__).with_name("watcher.py")
            shutil.copy(watcher, tenant.deploy / "base/client/main.py")
            tenant.apply(f"client{request.param}")
            yield tenant

    def test_a_worker_follows_its_containers_limits(self, pool):
        metrics = metrics_of(pool, "ringleader-0")
        assert metrics["ringleader_compute_threads"] == 1
        assert metrics["ringleader_memory_limit_bytes"] == pytest.approx(0.8 * 2**30)

    @pytest.mark.parametrize("fate", ["deleted", "killed", "unplugged"])
    def test_it_heals_after_losing_its_leader(self, pool, fate):
        roll_out(pool)
        first_report(pool, after=time.time())
        leader = leader_of(pool)
        name, process, began = leader["metadata"]["name"], process_of(leader), time.time()
        if fate == "deleted":
            pool.kubectl("delete", "pod", name, "--wait=false")
            until(lambda: is_gone(process), "the leader to exit")
        else:
            if fate == "unplugged":  # Nobody hears its sockets close, as when a node is lost.
                run("nsenter", f"--target={process}", "--net", "ip", "link", "set", "eth0", "down")
            os.kill(process, signal.SIGKILL)
            pool.kubectl("delete", "pod", name, "--force")
        report = first_report(pool, after=time.time())
        assert pool.get("pod", name)["metadata"]["uid"] != leader["metadata"]["uid"]
        say(
            f"leader {fate}: all three reduce again after {report['reduced'] - began:.1f} s "
            f"(the target is 15 s), and have a leader after {report['led'] - began:.1f} s"
        )

    def test_a_rolling_restart(self, pool):
        roll_out(pool)
        began = first_report(pool, after=time.time())["began"]
        before = {pod["metadata"]["uid"] for pod in pods(pool, "worker").values()}
        pool.kubectl("rollout", "restart", "statefulset/ringleader")
        roll_out(pool)
        ended = first_report(pool, after=time.time())["reduced"]
        for pod in pods(pool, "worker").values():
            assert pod["metadata"]["uid"] not in before
            assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        times = [report["reduced"] for report in reports(pool) if report["began"] >= began]
        pause = max(later - earlier for earlier, later in itertools.pairwise(times))
        say(f"it took {ended - began:.1f} s; the longest pause in reducing was {pause:.1f} s")


def test_a_pool_changes_its_size(tenant):
    tenant.apply("pool")
    roll_out(tenant)
    for old, new in itertools.pairwise([3, 4, 2]):
        tenant.edit("overlays/pool/kustomization.yaml", f"count: {old}", f"count: {new}")
        tenant.apply("pool")
        roll_out(tenant)
        check_the_client(tenant, "client", new)


@contextlib.contextmanager
def training(tenant, overlay, steps):
    """Start the Job. At the end, wait for it, and compare its weights with a lone process's."""
    tenant.edit("base/training/job.yaml", "--steps=6000", f"--steps={steps}")
    checkpoint = rl.Checkpoint(tenant.add_volume() / "training")
    with started([sys.executable, EXAMPLE, "--kill-leader-at=-1", f"--steps={steps}"]) as alone:
        tenant.apply(overlay)
        next_step(tenant, ranks=3, after=-1)
        yield checkpoint
        output = output_of(tenant, TRAINING)
        expected = json.loads(alone.stdout.read().partition("weights:")[2])
    assert "Traceback" not in output and "ssl_transport" not in output, output
    assert all(pod["status"]["phase"] != "Running" for pod in pods(tenant, "training").values())
    step, state = checkpoint.restore()
    assert step == steps and state["weights"] == pytest.approx(expected, abs=1e-9)


def next_step(tenant, ranks, after):
    """Wait until so many ranks have taken a later step, and return its number."""

    def numbers():
        found = re.findall(rf"step (\d+) on {ranks} ranks", logs_of(tenant, TRAINING))
        return [number for number in map(int, found) if number > after]

    number = min(until(numbers, f"a step on {ranks} ranks"))
    say(f"{ranks} ranks took step {number}")
    return number


def training_leader(tenant):
    holder = tenant.get("lease/ringleader-training")["spec"]["holderIdentity"]
    return int(re.search(r"task:(\d+)", holder)[1])


def delete_ranks(tenant, *indices):
    listed = ",".join(map(str, indices))
    selector = f"--selector=batch.kubernetes.io/job-completion-index in ({listed})"
    tenant.kubectl("delete", "pod", selector)
    say(f"deleted the pods of index {listed}")


@pytest.mark.parametrize("overlay", ["training", "training-tls"])
def test_training_loses_a_follower_and_its_leader_and_gains_a_pod(tenant, overlay):
    with training(tenant, overlay, steps=10_000):
        step = 0
        for distance_from_leader in (1, 0):
            delete_ranks(tenant, (training_leader(tenant) + distance_from_leader) % 3)
            step = next_step(tenant, ranks=2, after=step)
            step = next_step(tenant, ranks=3, after=step)
        tenant.resize_training(4)
        next_step(tenant, ranks=4, after=step)


def test_an_added_pod_outlives_the_others_and_is_removed_again(tenant):
    with training(tenant, "training", steps=4000):
        tenant.resize_training(4)
        step = next_step(tenant, ranks=4, after=0)
        before = pods(tenant, "training")
        delete_ranks(tenant, 0, 1, 2)
        step = next_step(tenant, ranks=4, after=step)
        (added,) = (pod for name, pod in pods(tenant, "training").items() if name in before)
        assert added["status"]["phase"] == "Running"
        tenant.resize_training(3)
        next_step(tenant, ranks=3, after=step)


def test_training_resumes_after_every_pod_was_deleted(tenant):
    with training(tenant, "training", steps=2000) as checkpoint:
        saved = until(checkpoint.steps, "a checkpoint")[-1]
        delete_ranks(tenant, 0, 1, 2)
        # The old pods' logs went with them.
        assert next_step(tenant, ranks=3, after=-1) >= saved


def test_training_does_not_wait_for_a_replacement_that_is_too_late(tenant):
    with training(tenant, "training", steps=600):
        delete_ranks(tenant, training_leader(tenant))
