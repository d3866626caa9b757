"""Makes process groups, for `init_process_group` and `new_group`."""

import functools
from typing import Any

import torch.distributed as dist

from ringleader import Group
from ringleader.errors import RingleaderError
from ringleader.torch._callbacks import order_callbacks
from ringleader.torch._kernels import register_kernels
from ringleader.torch._process_group import ProcessGroup
from ringleader.torch._rendezvous import rendezvous
from ringleader.torch._shortcuts import ProcessGroupWithShortcuts
from ringleader.torch._work import complete_handles, for_torch


def create(options: Any, backend_options: Any = None) -> ProcessGroup:
    """Make the default group, or a subgroup. Only a subgroup's own members call this."""
    timeout, ranks = options.timeout.total_seconds(), list(options.global_ranks_in_group)
    world = dist.group.WORLD if ranks else None
    try:
        if isinstance(backend_options, Group):
            group = backend_options
        elif isinstance(world, ProcessGroup):
            group = world.group.subgroup(ranks, name=f"torch {options.group_id}", timeout=timeout)
            group.timeout = timeout
        else:
            group = rendezvous(options.store, options.group_rank, options.group_size, timeout)
    except RingleaderError as error:
        raise for_torch(error) from error
    _extend_torch()
    return ProcessGroupWithShortcuts(group, options.store)


@functools.cache
def _extend_torch() -> None:
    """This waits for the first group, so that importing the backend changes nothing for Gloo."""
    register_kernels()
    complete_handles()
    order_callbacks()
