"""What a real API server makes of deploy/."""

import json

import pytest

from tests.deploy.control_plane import control_plane
from tests.deploy.programs import Failed, until
from tests.deploy.tenant import DEPLOY, OVERLAYS, Tenant

pytestmark = pytest.mark.apiserver
DRY = "--dry-run=server"
BASES = [f"../base/{path.name}" for path in sorted((DEPLOY / "base").iterdir())]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture
def tenant(plane, tmp_path):
    tenant = Tenant(plane, tmp_path)
    tenant.kubectl("create", "serviceaccount", "default")  # No controller is there to do it.
    return tenant


def template_of(objects):
    return (objects.get("StatefulSet") or objects["Job"])["spec"]["template"]


def variables_of(objects):
    (container,) = template_of(objects)["spec"]["containers"]
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def admit(tenant, template):
    """The level is enforced on pods, and not on what makes them."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": template["spec"]}
    tenant.kubectl("create", DRY, "--filename=-", input=json.dumps(pod))


def selects(selector, labels):
    required = selector.get("matchExpressions", [])
    assert all(rule["operator"] == "In" for rule in required)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(rule["key"]) in rule["values"] for rule in required
    )


@pytest.mark.parametrize("overlay", OVERLAYS + BASES)
def test_it_is_valid_and_its_pods_are_restricted(tenant, overlay):
    objects = tenant.apply(overlay)
    template = template_of(objects)
    admit(tenant, template)
    assert "initContainers" not in template["spec"] and "/dev/shm" not in json.dumps(template)
    assert "Secret" not in objects and "RINGLEADER_TOKEN" not in variables_of(objects)
    (token,) = (volume for volume in template["spec"]["volumes"] if volume["name"] == "token")
    assert not token["secret"].get("optional")
    assert ("RINGLEADER_TLS_CA" in variables_of(objects)) == overlay.endswith("-tls")


def test_the_server_would_refuse_a_lax_pod_or_a_misspelt_field(tenant):
    tenant.edit("components/pod/pod.yaml", "runAsNonRoot: true", "runAsNonRoot: false")
    with pytest.raises(Failed, match="restricted"):
        admit(tenant, template_of(tenant.apply("client", DRY)))
    tenant.edit("base/pool/service.yaml", "clusterIP", "clusterAddress")
    with pytest.raises(Failed, match="unknown field"):
        tenant.apply("pool", DRY)


@pytest.mark.parametrize("overlay", ["pool", "training"])
def test_workers_may_only_read_and_update_their_own_lease(tenant, overlay):
    objects = tenant.apply(overlay)
    lease = objects["Lease"]["metadata"]["name"]
    assert variables_of(objects)["RINGLEADER_LEASE"] == lease

    def rights(account):
        user = f"--as=system:serviceaccount:{tenant.name}:{account}"
        table = tenant.kubectl("auth", "can-i", "--list", "--no-headers", user)
        return {" ".join(row.split()) for row in table.splitlines()}

    account = template_of(objects)["spec"]["serviceAccountName"]
    granted = until(lambda: rights(account) - rights("default"), "the Role to take effect")
    assert granted == {f"leases.coordination.k8s.io [] [{lease}] [get update]"}


def test_a_client_has_no_credentials_for_the_api(tenant):
    assert template_of(tenant.apply("client", DRY))["spec"]["automountServiceAccountToken"] is False


@pytest.mark.parametrize("variant", ["", "-tls"])
def test_one_line_sets_the_number_of_workers(tenant, variant):
    tenant.edit("overlays/pool/kustomization.yaml", "count: 3", "count: 5")
    pool = tenant.apply(f"pool{variant}", DRY)
    assert pool["StatefulSet"]["spec"]["replicas"] == 5 and variables_of(pool)["WORLD_SIZE"] == "5"

    tenant.edit("overlays/training/kustomization.yaml", "value: 3", "value: 7")
    training = tenant.apply(f"training{variant}", DRY)
    job = training["Job"]["spec"]
    assert job["completions"] == job["parallelism"] == 7
    assert variables_of(training)["WORLD_SIZE"] == "7"


def test_selectors_pick_the_right_pods(tenant):
    made = {name: tenant.apply(name, DRY) for name in ("pool", "client", "training")}
    labels = {name: template_of(objects)["metadata"]["labels"] for name, objects in made.items()}

    def picked(*selectors):
        return {name for name in labels if any(selects(one, labels[name]) for one in selectors)}

    assert picked(made["pool"]["PodDisruptionBudget"]["spec"]["selector"]) == {"pool"}
    for name, callers in {"pool": {"pool", "client"}, "training": {"training"}}.items():
        assert picked({"matchLabels": made[name]["Service"]["spec"]["selector"]}) == {name}
        policy = made[name]["NetworkPolicy"]["spec"]
        assert picked(policy["podSelector"]) == {name}
        assert picked(*(peer["podSelector"] for peer in policy["ingress"][0]["from"])) == callers
