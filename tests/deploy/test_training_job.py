"""What the real Job controller makes of the training Job. The tests play kubelet's part."""

import json
import os
import subprocess

import pytest

from tests.deploy.control_plane import control_plane
from tests.deploy.programs import Failed, daemon, until
from tests.deploy.tenant import Tenant
from tests.storage.file_servers import UNPRIVILEGED

pytestmark = pytest.mark.apiserver
JOB = "job/ringleader-training"
INDEX = "batch.kubernetes.io/job-completion-index"
LONGEST_BACKOFF = 600


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        command = ["kube-controller-manager", f"--kubeconfig={running.kubeconfig}"]
        command += ["--leader-elect=false", "--secure-port=0", "--controllers=job"]
        with daemon(command, running.folder):
            yield running


@pytest.fixture
def tenant(plane, tmp_path):
    return Tenant(plane, tmp_path)


def pod_of(tenant, index):
    def pending():
        found = tenant.get("pods", f"--selector={INDEX}={index}")["items"]
        return [pod for pod in found if pod["status"]["phase"] == "Pending"]

    return until(pending, f"a pod for rank {index}")[0]["metadata"]


def end(tenant, index, code, *conditions):
    """Have a rank's pod exit, so long ago that no backoff is left to wait for."""
    ended = {"exitCode": code, "finishedAt": "2020-01-01T00:00:00Z"}
    container = {"name": "ringleader", "state": {"terminated": ended}}
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
    status["conditions"] = [{"type": name, "status": "True"} for name in conditions]
    patch = ["--subresource=status", f"--patch={json.dumps({'status': status})}"]
    tenant.kubectl("patch", "pod", pod_of(tenant, index)["name"], *patch)


def verdict(tenant):
    def reached():
        conditions = tenant.get(JOB)["status"].get("conditions", [])
        return [one for one in conditions if one["type"] in ("FailureTarget", "SuccessCriteriaMet")]

    return until(reached, "the Job to end")[0]["reason"]


def test_disruptions_and_deletions_count_against_no_limit_and_no_other_rank(tenant):
    tenant.apply("training")
    for _ in range(7):
        end(tenant, 0, 137, "DisruptionTarget")
        end(tenant, 1, 143)
    end(tenant, 2, 143)

    def failures(index):
        notes = pod_of(tenant, index)["annotations"]
        kinds = ("failure-count", "ignored-failure-count")
        return [int(notes[f"batch.kubernetes.io/job-index-{kind}"]) for kind in kinds]

    # A rank's backoff follows from the sum of the two.
    assert [failures(index) for index in range(3)] == [[0, 7], [0, 7], [0, 1]]
    end(tenant, 2, 0)
    assert verdict(tenant) == "SuccessPolicy"


def test_a_rank_that_keeps_crashing_fails_the_job(tenant):
    tenant.apply("training")
    for code in (1, 137, 1, 1, 1, 1, 1):
        end(tenant, 0, code)
    assert verdict(tenant) == "MaxFailedIndexesExceeded"


def test_an_added_pod_does_not_keep_the_job_from_ending(tenant):
    tenant.apply("training")
    tenant.resize_training(4)
    added = pod_of(tenant, 3)["name"]
    end(tenant, 0, 0)
    assert verdict(tenant) == "SuccessPolicy"
    until(lambda: added not in tenant.kubectl("get", "pods"), "the added pod to be deleted")


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def test_ranks_outwait_the_longest_backoff(tenant):
    arguments = container_of(tenant.apply("training", "--dry-run=server")["Job"])["args"]
    options = dict(argument.split("=") for argument in arguments)
    assert float(options["--timeout"]) >= 2 * LONGEST_BACKOFF


def on_volume(command, volume):
    return [word.replace("/checkpoints", str(volume)) for word in command]


def test_only_a_pod_that_was_added_joins(tenant, tmp_path):
    objects = tenant.apply("training", "--dry-run=server")
    container, service = container_of(objects["Job"]), objects["Service"]
    command = [*on_volume(container["command"][:-2], tmp_path), "printenv", "RINGLEADER_JOIN"]
    variables = {each["name"]: each["value"] for each in container["env"]} | {"PATH": os.defpath}

    def address_for(index):
        given = variables | {"JOB_COMPLETION_INDEX": str(index)}
        return subprocess.run(command, env=given, stdout=subprocess.PIPE, text=True).stdout.strip()

    address = f"{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    assert [address_for(index) for index in range(5)] == ["", "", "", address, address]


def test_a_volume_that_cannot_be_written_fails_the_job_before_it_trains(tenant, tmp_path):
    command = container_of(tenant.apply("training")["Job"])["command"]
    start = [*UNPRIVILEGED, *on_volume(command[:-2], volume := tmp_path / "volume"), "echo", "ran"]
    assert subprocess.check_output(start, text=True) == "ran\n"  # As with a bucket.
    volume.mkdir(0o555)
    refused = subprocess.run(start, capture_output=True, text=True)
    assert "ignores fsGroup" in refused.stderr and not refused.stdout
    end(tenant, 0, refused.returncode)
    assert verdict(tenant) == "PodFailurePolicy"
    volume.chmod(0o755)
    assert subprocess.check_output(start, text=True) == "ran\n"


def test_the_volume_is_handed_over_at_the_baseline_level(tenant, tmp_path):
    overlay = ["--kustomize", tenant.deploy / "volume-owner", "--dry-run=server"]
    apply = ["apply", *overlay, "--warnings-as-errors", "--output=json"]
    with pytest.raises(Failed, match="restricted"):
        tenant.kubectl(*apply)
    level = "pod-security.kubernetes.io/enforce=baseline"
    tenant.kubectl("label", "--overwrite", "namespace", tenant.name, level)
    job = json.loads(tenant.kubectl(*apply))
    if os.geteuid() == 0:
        (volume := tmp_path / "volume").mkdir(0o700)
        subprocess.run(on_volume(container_of(job)["command"], volume), check=True)
        subprocess.run(["touch", "training/x"], cwd=volume, user=65532, group=65532, check=True)
