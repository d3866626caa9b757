"""Runs the tests that torch has for its own backends, on one rank: `BACKEND FOLDER [TEST...]`.

They are the ones that torch would run on Gloo, with every GPU mapped to the CPU. Each has a new
default group, but all share these processes. Each rank writes its outcomes into the folder.
"""

import datetime
import faulthandler
import functools
import json
import os
import sys
import time
import traceback
import unittest
from fnmatch import fnmatch
from pathlib import Path

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.testing._internal import common_distributed, common_utils

import ringleader.torch  # noqa: F401

# Patterns of names, and why they are left out. Gloo passes only those of the first two reasons.
EXCLUDED = {
    "torch offers monitored_barrier to Gloo alone, by name": [
        "test_monitored_barrier_failure_order",
        "test_monitored_barrier_gloo",
        "test_monitored_barrier_gloo_rank_0_timeout",
        "test_monitored_barrier_gloo_subgroup",
        "test_monitored_barrier_wait_all_ranks",
    ],
    "the barrier times out as it should, but the test looks for Gloo's words in the error": [
        "test_barrier_timeout_full_group",
        "test_barrier_timeout_group",
    ],
    "SyncBatchNorm refuses a CPU module": [
        "test_DistributedDataParallel_SyncBatchNorm*",
        "test_ddp_inference",
        "test_ddp_uneven_inputs_stop_iteration_sync_bn",
        "test_sync_bn_logged",
    ],
    "it makes an NCCL group": ["test_average_parameters", "test_monitored_barrier_allreduce_hang*"],
    "it needs a GPU's streams, events or number": [
        "test_ddp_apply_optim_in_backward*",
        "test_ddp_device",
        "test_ddp_hook_parity_post_localSGD",
        "test_ddp_logging_data_gpu",
        "test_ddp_native_mixed_precision_*grad_as_bucket_view*",
    ],
}


def on_cpu(device):
    is_gpu = isinstance(device, int | torch.device) or str(device).startswith("cuda")
    return "cpu" if is_gpu and not isinstance(device, bool) else device


class GpusOnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if function is torch.Tensor.cuda:
            return arguments[0]
        if function is torch.Tensor.to:
            arguments = arguments[0], *map(on_cpu, arguments[1:2]), *arguments[2:]
        # One test feeds convolutions with images that would take a CPU many minutes.
        if function is torch.ones and arguments[2:] == (1000, 1000):
            arguments = *arguments[:2], 16, 16
        if "device" in keywords:
            keywords["device"] = on_cpu(keywords["device"])
        return function(*arguments, **keywords)


def map_gpus_to_cpu():
    common_distributed.skip_if_no_gpu = common_distributed.skip_if_small_worldsize = lambda test: (
        test
    )
    common_distributed.skip_if_lt_x_gpu = lambda *_, **__: lambda test: test
    common_distributed.init_multigpu_helper = lambda size, _: {r: [r] for r in range(size)}
    torch.cuda.set_device = lambda device: None
    torch.cuda.synchronize = lambda device=None: None
    torch.cuda.current_device = lambda: 0
    move = torch.nn.Module.to
    torch.nn.Module.to = lambda self, *to, **how: move(self, *map(on_cpu, to), **how)
    wrap = torch.nn.parallel.DistributedDataParallel.__init__

    @functools.wraps(wrap)
    def wrap_on_cpu(self, module, device_ids=None, output_device=None, *rest, **options):
        wrap(self, module, None, None, *rest, **options)

    torch.nn.parallel.DistributedDataParallel.__init__ = wrap_on_cpu


class LikeGloo(str):
    """A backend's name that takes Gloo's branches in the tests' bodies."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (str(self), "gloo")


def load(backend):
    """Import the suite as for Gloo, so that it skips what it would skip there."""
    os.environ["BACKEND"] = "gloo"
    from torch.testing._internal.distributed import distributed_test as suite

    suite.BACKEND = LikeGloo(backend)
    for backends in common_distributed.DistTestCases.backend_feature.values():
        backends.add(backend)

    class Case(common_utils.TestCase, suite.DistributedTest._DistTestBase):
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        barriers = 0

        def _barrier(self, wait_for=world_size, timeout=20):
            """The suite's own looks only ten times a second, which would take most of the run."""
            self.barriers += 1
            key, deadline = f"barrier {self.barriers}", time.monotonic() + timeout
            self.store.add(key, 1)
            while self.store.add(key, 0) < wait_for:
                assert time.monotonic() < deadline, "a rank did not reach the barrier"
                time.sleep(0.002)

    return Case


def run(case_type, name, backend, folder):
    case, home = case_type(name), folder / name
    test = getattr(case, name)
    if getattr(test, "__unittest_skip__", False):
        return "skipped"
    (home / "test_dir").mkdir(parents=True, exist_ok=True)
    os.environ["TEMP_DIR"], case.file_name = str(home), str(home / "rendezvous")
    os.environ["INIT_METHOD"] = case.init_method = f"file://{case.file_name}"
    case.store = dist.FileStore(str(home / "barriers"))
    timeout = datetime.timedelta(seconds=20)
    dist.init_process_group(backend, case.init_method, timeout, case.world_size, case.rank)
    common_utils.set_rng_seed()
    try:
        with GpusOnCpu():
            test()
        return "passed"
    except (unittest.SkipTest, SystemExit):
        return "skipped"
    except Exception:
        return traceback.format_exc().partition("\nTo execute this test")[0].strip()
    finally:
        case.store.set(f"ended {case.rank}", "")
        case.store.wait([f"ended {rank}" for rank in range(case.world_size)])
        os.environ.pop("TORCH_DISTRIBUTED_DEBUG", None)
        dist.set_debug_level_from_env()
        if dist.is_initialized():
            dist.destroy_process_group()


if __name__ == "__main__":
    backend, folder, *names = sys.argv[1:]
    map_gpus_to_cpu()
    case_type, outcomes = load(backend), {}
    patterns = [pattern for patterns in EXCLUDED.values() for pattern in patterns]
    for name in names or unittest.TestLoader().getTestCaseNames(case_type):
        if names or not any(fnmatch(name, pattern) for pattern in patterns):
            faulthandler.dump_traceback_later(120, exit=True)
            began = time.monotonic()
            outcomes[name] = run(case_type, name, backend, Path(folder))
            print(f"{name}: {outcomes[name].splitlines()[-1]}, {time.monotonic() - began:.1f} s")
    Path(folder, f"{case_type.rank}.json").write_text(json.dumps(outcomes))
