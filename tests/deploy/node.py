"""A one-node Kubernetes that runs real pods, inside tests/deploy/sandbox."""

import contextlib
import json
import os
import resource

from tests.deploy import images
from tests.deploy.control_plane import SERVICE_RANGE, control_plane
from tests.deploy.programs import daemon, run, until

POD_RANGE, NODE = "10.244.0.0/24", "10.244.0.1"


@contextlib.contextmanager
def one_node(folder):
    """Gives the control plane of a ready node that has our image. Logs go in `folder`."""
    assert os.environ.get("SANDBOX"), "kubelet would change this machine: use make test-kubernetes"
    # Otherwise the bridge borrows a pod's MAC address, and is lost to the rest when that pod goes.
    run("ip", "link", "add", "cni0", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{NODE}/24", "dev", "cni0")
    run("ip", "link", "set", "cni0", "up")
    with contextlib.ExitStack() as running:
        running.enter_context(daemon(_containerd(folder), folder))
        until(lambda: run("ctr", "version"), "containerd")
        images.build()
        plane = running.enter_context(control_plane(folder, NODE))
        for command in (_controllers, _scheduler, _kubelet, _proxy, _dns):
            running.enter_context(daemon(command(plane), folder))
        ready = ["wait", "node/node", "--for=condition=Ready", "--timeout=5s"]
        until(lambda: plane.kubectl(*ready), f"the node, whose logs are in {folder}")
        yield plane


def process_of(pod):
    """The id of a pod's main process."""
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = [line.split() for line in run("ctr", "--namespace=k8s.io", "tasks", "ls").splitlines()]
    return next(int(pid) for name, pid, _ in tasks if name == container)


def _write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def _containerd(folder):
    addresses = {"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": SERVICE_RANGE}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    _write(folder / "cni/pods.conflist", json.dumps(network))
    config = f"""
        version = 2
        [plugins."io.containerd.internal.v1.opt"]
          path = "{folder}/opt"
        [plugins."io.containerd.grpc.v1.cri"]
          sandbox_image = "{images.PAUSE}"
          # Lowering the score needs CAP_SYS_RESOURCE, which a build machine may lack.
          restrict_oom_score_adj = true
          disable_apparmor = true
          cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
    """
    return ["containerd", "--config", _write(folder / "containerd.toml", config)]


def _controllers(plane):
    return [
        "kube-controller-manager",
        f"--kubeconfig={plane.kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--root-ca-file={plane.folder / 'ca.pem'}",
        f"--flex-volume-plugin-dir={plane.folder / 'volumes'}",
    ]


def _scheduler(plane):
    alone = ["--leader-elect=false", "--secure-port=0"]
    return ["kube-scheduler", f"--kubeconfig={plane.kubeconfig}", *alone]


def _kubelet(plane):
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "clusterDNS": [NODE],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": str(plane.folder / "volumes"),
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        # Nothing outside the sandbox can reach it.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
    }
    path = _write(plane.folder / "kubelet.json", json.dumps(config))
    return ["kubelet", f"--config={path}", f"--kubeconfig={plane.kubeconfig}", f"--node-ip={NODE}"]


def _proxy(plane):
    return [
        "kube-proxy",
        f"--kubeconfig={plane.kubeconfig}",
        "--proxy-mode=nftables",
        f"--cluster-cidr={POD_RANGE}",
        # Zero leaves each of these as the machine has it.
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ]


def _dns(plane):
    config = f"""
        cluster.local:53 {{
          bind {NODE}
          kubernetes cluster.local {{
            kubeconfig {plane.kubeconfig} test
          }}
        }}
        # Any other name does not exist. Nothing is forwarded.
        .:53 {{
          bind {NODE}
          template ANY ANY {{
            rcode NXDOMAIN
          }}
        }}
    """
    return ["coredns", "-conf", _write(plane.folder / "Corefile", config)]
