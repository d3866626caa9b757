"""Submits a client's collective on real devices."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.client import eager
from ringleader.client.client import Client
from ringleader.client.devices import placement
from ringleader.client.devices.device import Device
from ringleader.client.execution.operation import calling_line
from ringleader.client.together import Share, submit_together
from ringleader.client.values import RemoteValue, Value
from ringleader.core.deadline import seconds
from ringleader.core.errors import RingleaderError
from ringleader.core.ops import OpDef, Spec, manipulation
from ringleader.runtime import collective_ops


def run(op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Sequence[Value]:
    """Submit a collective, with one input and one output for each of its `devices`."""
    devices, options = attributes["devices"], attributes["options"]
    specs = predict(op, inputs, attributes)
    site, client = calling_line(), devices[0].client
    if client.logs_placement:
        placement.log.info("%s on %s, at %s", op.name, ", ".join(devices), site)
    host = next((device for device in devices if not device.is_local), None)
    if host is None:
        here = {"collective": op.name, "options": options}
        return eager.run(collective_ops.in_one_process, inputs, here, devices[0])
    # Workers cannot dial the client, so the local device takes part from a worker.
    members = [host if device.is_local else device for device in devices]
    brought = [eager.bring(value, at, site) for value, at in zip(inputs, members, strict=False)]
    outputs = _submit(client, op, members, brought, specs, options, attributes["timeout"])
    return [
        eager.run(manipulation.identity, [output], {}, device)[0] if device.is_local else output
        for output, device in zip(outputs, devices, strict=False)
    ]


def predict(op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> list[Spec]:
    """Apply a collective's rule, and show each device's call if they do not fit."""
    try:
        return op.infer([value.spec for value in inputs], attributes)
    except RingleaderError as error:
        calls = zip(attributes["devices"], inputs, strict=True)
        listed = "".join(f"\n  {device}: {value.spec}" for device, value in calls)
        raise error.reworded(f"{op.name}: {error}{listed}") from None


def _submit(
    client: Client,
    op: OpDef,
    members: Sequence[Device],
    inputs: Sequence[Value],
    specs: Sequence[Spec],
    options: tuple[Any, ...],
    timeout: Any,
) -> list[RemoteValue]:
    """Queue a collective whose inputs, if it has any, are each on their member's task."""
    ranks: dict[str, list[int]] = {}
    for rank, member in enumerate(members):
        ranks.setdefault(member.task, []).append(rank)
    shares = [
        Share(
            members[own[0]],
            [inputs[r] for r in own],
            [specs[r] for r in own],
            [members[r] for r in own],
        )
        if inputs
        else Share(members[own[0]], [], [], [])
        for own in ranks.values()
    ]
    attributes: dict[str, Any] = {
        "options": options,
        "timeout": None if timeout is None else seconds(timeout),
    }
    if not all(spec.known for spec in specs):
        attributes["dynamic"] = True
    results = submit_together(client, op, shares, attributes, [[m.task for m in members]])
    placed = zip(itertools.chain(*ranks.values()), itertools.chain(*results), strict=False)
    return [output for _, output in sorted(placed, key=lambda pair: pair[0])]
