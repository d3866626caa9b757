"""`ringleader run`: starts this host's ranks of a program, and finds the job's exit status."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Collection, Sequence

from ringleader.cluster.config.settings import Settings
from ringleader.core.errors import NotFoundError
from ringleader.core.text import quoted
from ringleader.launch.job import addressing
from ringleader.launch.job.elastic import ElasticJob
from ringleader.launch.job.hosts import Hosts
from ringleader.launch.job.joiners import Joiners
from ringleader.launch.job.ranks import REPORT_SECONDS, RankProcesses
from ringleader.launch.job.restarts import Restarts
from ringleader.launch.job.supervisor import JOB_FAILED, Supervisor
from ringleader.launch.processes import root_cause


def run(
    program: Sequence[str],
    per_host: int,
    host_names: Sequence[str],
    host_index: int,
    max_restarts: int,
    min_size: int | None,
) -> int:
    """Run `per_host` ranks of a program on this host, and return the job's exit status."""
    command, restarts, is_elastic = _command(program), Restarts(max_restarts), bool(min_size)
    ranks = range(host_index * per_host, (host_index + 1) * per_host)
    with contextlib.ExitStack() as resources:
        if host_names:
            job = addressing.across(host_names, per_host, is_elastic=is_elastic)
        else:
            job = addressing.on_this_host(per_host, resources, is_elastic=is_elastic)
        supervisor = None
        if min_size or max_restarts:
            elects = is_elastic and len(host_names) <= 1
            supervisor = Supervisor(job.server_def, min_size or 0, elects=elects)
            resources.callback(supervisor.close)
        hosts = Hosts(job, host_index, is_elastic=is_elastic)
        resources.callback(hosts.close)
        children = resources.enter_context(contextlib.closing(RankProcesses(command)))

        def start(rank: int) -> None:
            count = restarts.counts[rank] if is_elastic else restarts.counts.total()
            info = supervisor.info.encode() if supervisor else ""
            variables = addressing.environment(job, rank, per_host, (count, max_restarts), info)
            children.start(rank, variables)

        if supervisor and is_elastic:
            elastic = ElasticJob(job, children, start, restarts, supervisor, hosts)
            _conclude(children, hosts, status := elastic.run(ranks))
            # A host with no rank in the last group may not know how that ended.
            judges = {rank // per_host for rank in elastic.last_ranks()}
        else:
            status = _all_or_nothing(children, start, ranks, restarts, supervisor, hosts)
            _conclude(children, hosts, status)
            judges = set()
        return _exit_status(children, _agree(children, hosts.statuses(status), status, judges))


def join(
    program: Sequence[str], count: int, address: str, settings: Settings, max_restarts: int
) -> int:
    """Run processes that join the job at an address, and return their exit status."""
    with contextlib.closing(RankProcesses(_command(program))) as children:
        joiners = Joiners(children, count, address, settings, Restarts(max_restarts))
        with contextlib.closing(joiners):
            return _exit_status(children, joiners.run())


def _command(program: Sequence[str]) -> list[str]:
    script = program[0]
    if not script.endswith(".py") and shutil.which(script):
        return list(program)
    if not os.path.exists(script):
        raise NotFoundError(f"{quoted(script)}: no such script or command")
    return [sys.executable, *program]


def _all_or_nothing(
    children: RankProcesses,
    start: Callable[[int], None],
    ranks: range,
    restarts: Restarts,
    supervisor: Supervisor | None,
    hosts: Hosts,
) -> int:
    """One failure stops every rank, and a restart starts them all."""
    while True:
        for rank in ranks:
            if supervisor:
                supervisor.on_start(rank)
            start(rank)
        statuses: list[int] = []
        while children.running:
            statuses += children.watch().values()
            if (any(statuses) or hosts.has_any_failed) and not children.stop_signal:
                children.stop(REPORT_SECONDS)
        status = root_cause(statuses)
        if not (status and restarts.are_left) or children.stop_signal or hosts.has_any_failed:
            return status
        if supervisor and supervisor.has_job_failed:
            children.say(JOB_FAILED)
            return status
        children.say(restarts.schedule(ranks[0], "every rank"))
        while not restarts.take_due():
            children.watch()
            if children.stop_signal or hosts.has_any_failed:
                return status


def _conclude(children: RankProcesses, hosts: Hosts, status: int) -> None:
    """Tell the other hosts how the job ended here, and wait until they have said the same."""
    # A signal is meant for this host, and an elastic job may go on without it.
    if not children.stop_signal:
        hosts.conclude(status)
    while children.running or (hosts.is_any_awaited and not children.stop_signal):
        children.watch()


def _agree(
    children: RankProcesses, statuses: dict[int, int], own: int, judges: Collection[int]
) -> int:
    """Return the job's status from those of the hosts, or of the `judges` if any has sent one."""
    statuses = {host: statuses[host] for host in statuses if host in judges} or statuses
    status = root_cause(statuses.values())
    if status and not (own or children.stop_signal):
        host = next(host for host in statuses if statuses[host] == status)
        children.say(f"the job has failed on host {host}")
    return status


def _exit_status(children: RankProcesses, status: int) -> int:
    if children.stop_signal:
        return 128 + children.stop_signal
    return 128 - status if status < 0 else status
