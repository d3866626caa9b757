"""torch's default process group, for a job whose ranks come and go.

`init_process_group` meets in a store that lives in rank 0 and dies with it. These need no store.
"""

import datetime
import sys
from typing import Any

import torch.distributed as dist

import ringleader
from ringleader.errors import FailedPreconditionError
from ringleader.torch._process_group import NAME, ProcessGroup

_LONGEST_TIMEOUT = datetime.timedelta(days=365).total_seconds()


def init(**options: Any) -> ringleader.Group:
    """Call `ringleader.init(**options)`, and make its group torch's default one.

    Use it in place of `init_process_group` if a rank may be restarted alone, or may join.
    """
    refuse_if_initialized()
    install(world := ringleader.init(**options))
    return world


def regroup(min_size: int = 1, **options: Any) -> ringleader.Group:
    """Call `Group.regroup` on torch's default group, and make the new group the default.

    Subgroups are destroyed, and a model must be wrapped in `DistributedDataParallel` again.
    """
    if not isinstance(default := dist.group.WORLD, ProcessGroup):
        raise FailedPreconditionError(f'torch has no default group of the backend "{NAME}"')
    world: ringleader.Group = default.group.regroup(min_size, **options, async_op=False)
    install(world)
    return world


def refuse_if_initialized() -> None:
    """Raise if torch has a default group."""
    if dist.is_initialized():
        raise FailedPreconditionError(
            "torch already has a default group: leave out `init_process_group`, or destroy it first"
        )


def install(world: ringleader.Group) -> None:
    """Make a group the default one, in place of any that has been closed."""
    uninstall()
    # torch adds the rank to each line of a traceback, and would add it again for each group.
    hook = sys.excepthook
    dist.init_process_group(
        NAME,
        timeout=datetime.timedelta(seconds=min(world.timeout, _LONGEST_TIMEOUT)),
        store=dist.HashStore(),
        rank=world.rank,
        world_size=world.size,
        pg_options=world,
    )
    sys.excepthook = hook


def uninstall() -> None:
    """Destroy the default group, if there is one."""
    if dist.is_initialized():
        dist.destroy_process_group()
