"""Ops that reach beyond their inputs: copies between tasks, and collectives.

A collective is one op on each task that takes part. `tasks` lists every member's task in rank
order; the op's inputs and outputs are those of this task's members.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from ringleader.collective import operations
from ringleader.collective.operations import moving, reducing
from ringleader.collective.operations.arguments import row_counts
from ringleader.collective.reduction import reduction_for
from ringleader.collective.transport.transfer import Courier
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import MismatchError, RingleaderError
from ringleader.core.ops import OpDef, Spec, define
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.groups import ClientGroups, Lineup

DEFAULT_COLLECTIVE_TIMEOUT = 300.0


@dataclasses.dataclass(frozen=True)
class Scope:
    """What a stateful kernel may use."""

    # The client's name for this task.
    task: str
    groups: ClientGroups
    courier: Callable[[str, Contacts], Courier]
    operation_timeout: float | None


def _copy(
    scope: Scope, *, task: str, session: str, handle: int, contacts: Contacts = ()
) -> list[Array]:
    courier = scope.courier(task, contacts)
    return [courier.download(session, handle, Deadline(scope.operation_timeout))]


def _collective(name: str, operation: Callable[..., Any], rule: Callable[..., Any]) -> OpDef:
    def kernel(
        scope: Scope,
        *inputs: Array,
        group: str,
        tasks: tuple[str, ...],
        options: tuple[Any, ...],
        timeout: float | None,
        contacts: Contacts = (),
    ) -> list[Array]:
        if timeout is None:
            timeout = scope.operation_timeout or DEFAULT_COLLECTIVE_TIMEOUT
        arguments = [(*inputs[i : i + 1], *options) for i in range(tasks.count(scope.task))]
        return scope.groups.perform(Lineup(group, tasks, contacts), operation, arguments, timeout)

    return define(name, kernel, rule, stateful=True, excuse=_withdraw)


def _withdraw(scope: Scope, error: RingleaderError, **attributes: Any) -> None:
    lineup = Lineup(attributes["group"], attributes["tasks"], attributes.get("contacts", ()))
    scope.groups.withdraw(lineup, error)


def _all_reduce_rule(specs: list[Spec], op: str) -> list[Spec]:
    if len(set(specs)) > 1:
        raise MismatchError("the tensors must have one dtype and one shape")
    reduction_for(op, specs[0].dtype)
    return specs


def _reduce_scatter_rule(specs: list[Spec], op: str) -> list[Spec]:
    dtype, shape = _all_reduce_rule(specs, op)[0]
    return [Spec(dtype, (rows, *shape[1:])) for rows in row_counts(shape, len(specs))]


def _all_gather_rule(specs: list[Spec]) -> list[Spec]:
    return [_with_rows(specs, sum(spec.shape[0] if spec.shape else 1 for spec in specs))] * len(
        specs
    )


def _all_to_all_rule(specs: list[Spec]) -> list[Spec]:
    sent = [row_counts(spec.shape, len(specs)) for spec in specs]
    return [_with_rows(specs, sum(rows)) for rows in zip(*sent, strict=True)]


def _with_rows(specs: list[Spec], rows: int) -> Spec:
    if len({(spec.dtype, spec.shape[1:]) for spec in specs}) > 1:
        raise MismatchError("the tensors must have one dtype, and one shape after axis 0")
    return Spec(specs[0].dtype, (rows, *specs[0].shape[1:]))


copy = define("copy", _copy, lambda x: x, stateful=True)
nothing = define("nothing", lambda scope: [], lambda: None, stateful=True)
all_reduce = _collective("all_reduce", reducing.all_reduce, _all_reduce_rule)
reduce_scatter = _collective("reduce_scatter", reducing.reduce_scatter, _reduce_scatter_rule)
all_gather = _collective("all_gather", moving.all_gather, _all_gather_rule)
all_to_all = _collective("all_to_all", moving.all_to_all, _all_to_all_rule)
broadcast = _collective(
    "broadcast", moving.broadcast, lambda specs, root: [specs[root]] * len(specs)
)
barrier = _collective("barrier", operations.barrier, lambda specs: [])
