"""Ops that reach beyond their inputs: copies between tasks, and collectives.

A collective is one op on each task that takes part. `tasks` lists every member's task in rank
order; the op's inputs and outputs are those of this task's members.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from ringleader.collective import operations
from ringleader.collective.reduction import reduction_for
from ringleader.collective.transport.transfer import Courier
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import MismatchError, RingleaderError
from ringleader.core.ops import OpDef, Spec, define
from ringleader.runtime.groups import ClientGroups

DEFAULT_COLLECTIVE_TIMEOUT = 300.0


@dataclasses.dataclass(frozen=True)
class Scope:
    """What a stateful kernel may use."""

    task: str
    groups: ClientGroups
    courier: Callable[[str], Courier]
    operation_timeout: float | None


def _copy(scope: Scope, *, task: str, session: str, handle: int) -> list[Array]:
    return [scope.courier(task).download(session, handle, Deadline(scope.operation_timeout))]


def _collective(name: str, operation: Callable[..., Any], rule: Callable[..., Any]) -> OpDef:
    def perform(
        scope: Scope, call: Callable[..., Any], arguments: list[Any], attributes: dict[str, Any]
    ) -> list[Any]:
        timeout = attributes["timeout"]
        if timeout is None:
            timeout = scope.operation_timeout or DEFAULT_COLLECTIVE_TIMEOUT
        return scope.groups.perform(
            attributes["group"], attributes["tasks"], call, arguments, timeout
        )

    def kernel(scope: Scope, *inputs: Array, **attributes: Any) -> list[Array]:
        members = attributes["tasks"].count(scope.task)
        arguments = [(*inputs[i : i + 1], *attributes["options"]) for i in range(members)]
        return perform(scope, operation, arguments, attributes)

    def excuse(scope: Scope, error: RingleaderError, **attributes: Any) -> None:
        members = attributes["tasks"].count(scope.task)
        perform(scope, operations.decline, [(error.reworded(),)] * members, attributes)

    return define(name, kernel, rule, stateful=True, excuse=excuse)


def _all_reduce_rule(specs: list[Spec], op: str) -> list[Spec]:
    if len(set(specs)) > 1:
        raise MismatchError("the tensors must have one dtype and one shape")
    reduction_for(op, specs[0].dtype)
    return specs


copy = define("copy", _copy, lambda x: x, stateful=True)
nothing = define("nothing", lambda scope: [], lambda: None, stateful=True)
all_reduce = _collective("all_reduce", operations.all_reduce, _all_reduce_rule)
barrier = _collective("barrier", operations.barrier, lambda specs: [])
