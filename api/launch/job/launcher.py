"""`ringleader run`: starts this host's ranks of a program, and decides what a failure means."""

import collections
import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence

from ringleader.core.errors import NotFoundError
from ringleader.core.text import listing, quoted
from ringleader.launch.job import addressing
from ringleader.launch.job.ranks import RankProcesses
from ringleader.launch.job.supervisor import RankProcess, Supervisor

# After a failure that ends the job, the other ranks get this long to report it themselves.
_REPORT_SECONDS = 2.0

# Starts a rank, given how often it has been restarted.
Starter = Callable[[int, int], None]


def run(
    program: Sequence[str],
    per_host: int,
    hosts: Sequence[str],
    host_index: int,
    max_restarts: int,
    min_size: int | None,
) -> int:
    """Run `per_host` ranks of a program on this host, and return the job's exit status."""
    command = _command(program)
    ranks = range(host_index * per_host, (host_index + 1) * per_host)
    with contextlib.ExitStack() as resources:
        if hosts:
            job = addressing.across(hosts, per_host)
        else:
            job = addressing.on_this_host(per_host, resources)
        supervisor = None
        if min_size:
            supervisor = Supervisor(job, min_size, elects=len(hosts) <= 1)
            resources.callback(supervisor.close)
        children = resources.enter_context(contextlib.closing(RankProcesses(command)))

        def start(rank: int, restarts: int) -> None:
            info = supervisor.info.encode() if supervisor else ""
            children.start(rank, addressing.environment(job, rank, per_host, restarts, info))

        if supervisor:
            spare = len(job.addresses) - supervisor.info.min_size
            status = _ElasticJob(children, supervisor, start, max_restarts, spare).run(ranks)
        else:
            status = _all_or_nothing(children, start, ranks, max_restarts)
        if children.stop_signal:
            return 128 + children.stop_signal
        return 128 - status if status < 0 else status


def _command(program: Sequence[str]) -> list[str]:
    script = program[0]
    if not script.endswith(".py") and shutil.which(script):
        return list(program)
    if not os.path.exists(script):
        raise NotFoundError(f"{quoted(script)}: no such script or command")
    return [sys.executable, *program]


def _root_cause(statuses: Iterable[int | None]) -> int:
    # Python exits with 1 for any exception, such as the loss of the rank that really failed.
    return min(filter(None, statuses), key=lambda status: status == 1, default=0)


def _all_or_nothing(
    children: RankProcesses, start: Starter, ranks: range, max_restarts: int
) -> int:
    """One failure stops every rank, and a restart starts them all."""
    for restarts in range(max_restarts + 1):
        if restarts:
            children.say(f"restarting every rank ({restarts} of {max_restarts} restarts)")
        for rank in ranks:
            start(rank, restarts)
        statuses: list[int] = []
        while children.running:
            statuses += children.watch().values()
            if any(statuses) and not children.stop_signal:
                children.stop(_REPORT_SECONDS)
        if children.stop_signal or not any(statuses):
            break
    return _root_cause(statuses)


class _ElasticJob:
    """With `--min-size`, ranks go on without a failed one, and up to `spare` may be lost for good.

    Ranks tell the supervisor of each group that they enter. The last group gives the job's status.
    """

    def __init__(
        self,
        children: RankProcesses,
        supervisor: Supervisor,
        start: Starter,
        max_restarts: int,
        spare: int,
    ) -> None:
        self._children = children
        self._supervisor = supervisor
        self._start = start
        self._max_restarts = max_restarts
        self._spare = spare
        self._lives: list[RankProcess] = []
        self._restarts: collections.Counter[int] = collections.Counter()
        self._losses: list[int] = []

    def run(self, ranks: range) -> int:
        for rank in ranks:
            self._launch(rank)
        status = None
        while status is None and self._children.running:
            status = self._handle_exits(self._children.watch())
        if self._children.running and not status:
            stragglers = listing(self._children.running)
            self._children.say(f"the last group has finished; stopping the rest: {stragglers}")
        self._children.stop(_REPORT_SECONDS if status else 0)
        while self._children.running:
            self._children.watch()
        if status is not None:
            return status
        # If no group ever formed, one rank's success is enough.
        succeeded = any(life.status == 0 for life in self._lives)
        judged = self._last_group() or ([] if succeeded else self._lives)
        return _root_cause(life.status for life in judged)

    def _handle_exits(self, ended: dict[int, int]) -> int | None:
        """Act on some exits, and return the job's status if they settle it."""
        for life in self._lives:
            if life.status is None:
                life.status = ended.get(life.rank)
        last = self._last_group()
        if self._children.stop_signal:
            return self._wind_down(ended, last)
        statuses = [life.status for life in last]
        finished = 0 in statuses and None not in statuses
        if finished and not self._is_anyone_finishing():
            return _root_cause(statuses)
        for rank, status in ended.items():
            self._supervisor.on_exit(rank)
            if status and not finished:
                self._replace(rank, status)
        # Joiners must still wait for a rank that succeeded in the last group: the job may be done.
        latest = {life.rank: life for life in self._lives}.values()
        gone = [life for life in latest if life.status or (life.status == 0 and life not in last)]
        self._supervisor.retire(life.rank for life in gone)
        # A group that has closed without a failure needs no more joiners.
        needs_ranks = any(statuses) or not self._is_anyone_finishing()
        if len(self._losses) > self._spare and needs_ranks:
            self._children.say(f"fewer than {self._supervisor.info.min_size} ranks are left")
            return _root_cause(self._losses)
        return None

    def _wind_down(self, ended: dict[int, int], last: list[RankProcess]) -> int | None:
        """After a signal, wait for every rank except joiners whose group has gone."""
        for rank in ended:
            self._supervisor.on_exit(rank)
        living = [life for life in self._lives if life.status is None]
        if not last:
            latest = {life.rank: life for life in self._lives}.values()
            self._supervisor.retire(life.rank for life in latest if life not in living)
        return 0 if last and not any(life.group for life in living) else None

    def _is_anyone_finishing(self) -> bool:
        return any(life.closed and life.status is None for life in self._lives)

    def _replace(self, rank: int, status: int) -> None:
        if self._children.stop_signal or self._restarts.total() >= self._max_restarts:
            self._losses.append(status)
            return
        self._restarts[rank] += 1
        used = f"{self._restarts.total()} of {self._max_restarts} restarts"
        self._children.say(f"restarting rank {rank} ({used})")
        self._launch(rank)

    def _launch(self, rank: int) -> None:
        self._lives.append(self._supervisor.on_start(rank))
        self._start(rank, self._restarts[rank])

    def _last_group(self) -> list[RankProcess]:
        last = max((life.group for life in self._lives if life.group), default=None)
        return [life for life in self._lives if last and life.group == last]
