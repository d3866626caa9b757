"""`ringleader status`."""

import json
from typing import Any

import click

from ringleader.client.discovery import discover
from ringleader.cluster import loop
from ringleader.cluster.settings import Settings
from ringleader.core.deadline import Deadline
from ringleader.core.text import printable
from ringleader.proto.cluster_pb2 import Description


@click.command()
@click.argument("address")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=3.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for a task's answer.",
)
def status(address: str, as_json: bool, timeout: float) -> None:
    """Show the leader and the tasks of the cluster that has a worker at ADDRESS."""
    report = _survey(address, timeout)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _show(report)


def _survey(address: str, timeout: float) -> dict[str, Any]:
    view = discover(address, Settings.resolve(), Deadline(timeout), min_tasks=1)
    replies = loop.run(view.surveyor.ask_all(view.peers.values(), timeout))
    alive = [reply for reply in replies if isinstance(reply, Description)]
    # Followers go on naming a dead leader for a while, so only a task's own word counts.
    leader = next((reply for reply in alive if reply.leader == reply.task), None)
    tasks = []
    for task, reply in zip(view.peers, replies, strict=True):
        entry: dict[str, Any] = {"name": task, "address": view.spec.address(task)}
        if isinstance(reply, Description):
            entry |= {"alive": True, "devices": reply.cpu_count, "transports": [*reply.transports]}
        else:
            entry |= {"alive": False, "problem": str(reply).removeprefix(f"{view.peers[task]}: ")}
        tasks.append(entry)
    return {
        "leader": leader and leader.task,
        "term": leader.term if leader else max((reply.term for reply in alive), default=0),
        "tasks": tasks,
    }


def _show(report: dict[str, Any]) -> None:
    # Imported here because every worker process loads this module, and rich is large.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(title, overflow="fold") for title in ("task", "address", "state", "")), box=None
    )
    for task in report["tasks"]:
        if not task["alive"]:
            state, detail = Text("down", "red"), task["problem"]
        else:
            leads = task["name"] == report["leader"]
            state = Text("leader", "bold green") if leads else Text("up", "green")
            detail = ", ".join([f"{task['devices']} CPU", *task["transports"]])
        table.add_row(Text(task["name"]), Text(task["address"]), state, Text(printable(detail)))
    console = Console(highlight=False, markup=False)
    up = sum(task["alive"] for task in report["tasks"])
    leader = printable(report["leader"] or "none: an election needs a majority")
    console.print(
        f"Leader: {leader}\nTerm {report['term']}, {up} of {len(report['tasks'])} tasks up\n"
    )
    console.print(table)
