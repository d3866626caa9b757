"""Shows status reports on a terminal. Whatever came from a task is text, and never markup."""

import signal
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from ringleader.core.device_name import FIRST_GPU, device_name
from ringleader.core.text import listing, mebibytes, printable

_MAX_MISSING = 16
_MAX_PUBLISHED = 32


def show(reports: Iterable[dict[str, Any]], watch: bool) -> None:
    """Print each report. While watching on a terminal, each takes the place of the last."""
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = 1000  # A line that is broken in two cannot be searched for.
    if not (watch and console.is_terminal):
        for number, report in enumerate(reports):
            parts = *_headline(report), *_tables(report), *_waits(report)
            console.print(Group(*[""] * bool(number), *parts))
        return
    # SIGTERM must unwind `Live`, or the cursor stays hidden.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Live(console=console, auto_refresh=False) as live:
        for report in reports:
            # What does not fit is cut from the end, so the waits go first.
            parts = *_headline(report), *_waits(report), *_tables(report)
            live.update(Group(*parts), refresh=True)


def _headline(report: dict[str, Any]) -> Iterator[RenderableType]:
    tasks = report["tasks"]
    no_leader = f"none: {report['vacancy']}" if report["vacancy"] else "none"
    yield _text(f"Leader: {report['leader'] or no_leader}")
    up = sum(task["alive"] for task in tasks)
    yield f"Term {report['term']}, {up} of {len(tasks)} tasks up"
    yield from _filesystems(report)


def _filesystems(report: dict[str, Any]) -> Iterator[RenderableType]:
    owners: dict[str, list[str]] = {}
    for task in (task for task in report["tasks"] if "filesystems" in task):
        plugins = (f"{scheme} ({plugin})" for scheme, plugin in task["filesystems"].items())
        owners.setdefault(listing(plugins, 32), []).append(_short(task["name"]))
    for schemes, tasks in owners.items():
        yield _text(f"Filesystems{f' of {listing(tasks)}' if len(owners) > 1 else ''}: {schemes}")


def _tables(report: dict[str, Any]) -> Iterator[RenderableType]:
    yield from ("", _tasks(report))
    if any(task.get("gpus") for task in report["tasks"]):
        yield from ("", _gpus(report))
    yield from _groups(report)
    if published := report["published"]:
        yield from ("", _published(published[:_MAX_PUBLISHED]))
    if (more := len(published) - _MAX_PUBLISHED) > 0:
        yield f"and {more} more, which --json lists"
    if report["largest_tensors"]:
        yield from ("", _largest(report["largest_tensors"]))


def _groups(report: dict[str, Any]) -> Iterator[RenderableType]:
    if report["groups"]:
        yield ""
    for group in report["groups"]:
        over = f" over {listing(group['transports'])}" if group["transports"] else ""
        members = listing(map(_short, group["members"]), 16)
        yield _text(f"{group['name']}{over}, at call {group['calls']}: {members}")
        if group["failure"]:
            yield _text(f"  broken: {group['failure']}", "red")


def _waits(report: dict[str, Any]) -> Iterator[RenderableType]:
    for task in report["tasks"]:
        if task.get("holdup"):
            yield _text(f"\n{task['name']} is waiting for a group: {task['holdup']}", "yellow")
    for call in report["pending"]:
        yield from _pending(call)


def _tasks(report: dict[str, Any]) -> Table:
    table = _table("task", "address", "state", "memory", "")
    for task in report["tasks"]:
        if "problem" in task:
            state = Text("busy", "yellow") if task["alive"] else Text("down", "red")
            memory, details = "", [task["problem"]]
        else:
            leads = task["name"] == report["leader"]
            state = Text("leader", "bold green") if leads else Text("up", "green")
            memory = mebibytes(task["memory"]["resident"])
            details = [f"{task['devices']} CPU", *task["transports"], *_usage(task)]
        table.add_row(
            _text(task["name"]), _text(task["address"]), state, memory, _text(", ".join(details))
        )
    return table


def _usage(task: dict[str, Any]) -> Iterator[str]:
    if task["clients"]:
        yield _count(task["clients"], "client")
    if (memory := task["memory"])["tensors"] or task["clients"]:
        yield f"{mebibytes(memory['current'])} in {_count(memory['tensors'], 'tensor')}"
    if task["queued_ops"]:
        yield f"{_count(task['queued_ops'], 'op')} queued"


def _gpus(report: dict[str, Any]) -> Table:
    table = _table("GPU", "model", "tensors", "limit", "")
    for task in report["tasks"]:
        for index, gpu in enumerate(task.get("gpus", ())):
            name = _short(device_name(task["name"], FIRST_GPU + index))
            sizes = mebibytes(gpu["current"]), mebibytes(gpu["limit"])
            fault = _text(f"unusable: {gpu['fault']}" if gpu["fault"] else "", "red")
            table.add_row(*map(_cell, (name, gpu["model"], *sizes)), fault)
    return table


def _published(publications: list[dict[str, Any]]) -> Table:
    table = _table("published", "size", "devices", "")
    for each in publications:
        details = [_spec(each["parts"][0]) if each["kind"] == "tensor" else each["kind"]]
        details += ["variable"] * each["variable"] + [each["state"]] * (each["state"] != "whole")
        devices = listing(dict.fromkeys(_short(part["device"]) for part in each["parts"]), 2)
        table.add_row(*map(_cell, (each["name"], _size(each["bytes"]), devices, listing(details))))
    return table


def _largest(tensors: list[dict[str, Any]]) -> Table:
    table = _table("largest tensors", "size", "device", "made at", "")
    for each in tensors:
        details = ["variable"] * each["variable"]
        if each["names"]:
            details.append(f"published as {listing(each['names'], 2)}")
        cells = _spec(each), _size(each["bytes"]), _short(each["device"]), each["line"]
        table.add_row(*map(_cell, (*cells, listing(details))))
    return table


def _pending(call: dict[str, Any]) -> Iterator[Text]:
    name = call["call"] if call["number"] is None else f"call {call['number']} ({call['call']})"
    name = "the forming" if call["number"] == 0 else name
    ranks = [waiter["rank"] for waiter in call["waiting"]]
    who = f"Rank {ranks[0]} has" if len(ranks) == 1 else f"Ranks {listing(ranks, 16)} have"
    headline = f"\n{who} been in {name} of {call['group']} for {call['seconds']:.1f} s"
    yield _text(headline + (", waiting for:" if call["missing"] else ""), "bold")
    for late in call["missing"][:_MAX_MISSING]:
        yield _text(f"  rank {late['rank']} ({late['task']}), which {late['state']}", "yellow")
    if (more := len(call["missing"]) - _MAX_MISSING) > 0:
        yield _text(f"  and {more} more", "yellow")


def _table(*titles: str) -> Table:
    return Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)


def _cell(text: str) -> Text:
    """A line break in a name could pass for another row."""
    return _text(text.replace("\n", "\\n"))


def _spec(tensor: dict[str, Any]) -> str:
    return f"{tensor['dtype']}{list(tensor['shape'])}"


def _size(size: int) -> str:
    return mebibytes(size) if size >= 100_000 else f"{size:,} B"


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _short(task: str) -> str:
    return task.replace("/replica:0", "")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
