"""A job with `--min-size`, whose ranks go on without one that has failed."""

from collections.abc import Callable, Iterable

from ringleader.cluster.config.settings import Settings
from ringleader.core.text import listing
from ringleader.launch.job.addressing import JobAddresses
from ringleader.launch.job.hosts import Hosts
from ringleader.launch.job.ranks import REPORT_SECONDS, RankProcesses
from ringleader.launch.job.restarts import Restarts
from ringleader.launch.job.supervisor import JOB_FAILED, RankProcess, Supervisor
from ringleader.launch.job.unlisted import UnlistedRanks
from ringleader.launch.job.watchdog import Watchdog
from ringleader.launch.processes import describe_exit, root_cause


class ElasticJob:
    """Ranks say which groups they enter, and the last group gives the job's status.

    It decides from every process of the job that it hears of, and acts on this host's.
    """

    def __init__(
        self,
        job: JobAddresses,
        children: RankProcesses,
        start: Callable[[int], None],
        restarts: Restarts,
        supervisor: Supervisor,
        hosts: Hosts,
    ) -> None:
        self._size = len(job.addresses)
        self._children, self._start, self._restarts = children, start, restarts
        self._supervisor, self._hosts = supervisor, hosts
        self._watchdog = Watchdog(
            Settings.resolve(token=job.token), lambda p: job.local_peer(p.rank)
        )
        self._unlisted = UnlistedRanks(job, supervisor)
        self._own: list[RankProcess] = []
        # Each history's number, in the order in which they began.
        self._histories: dict[str, int] = {}

    def run(self, ranks: Iterable[int]) -> int:
        """Run this host's ranks until the job has ended, and return its status as seen here."""
        for rank in ranks:
            self._own.append(self._supervisor.on_start(rank))
            self._start(rank)
        status = None
        while status is None:
            self._note_exits(self._children.watch())
            if self._children.stop_signal:
                status = self._wind_down()
            elif (status := self._outcome()) is None:
                self._replace_failed_ranks()
                self._kill_stuck_rank()
            self._hosts.publish(self._own)
        self._watchdog.choose(())
        self._unlisted.close()
        if self._children.running and not status:
            stragglers = listing(self._children.running)
            self._children.say(f"the last group has finished; stopping the rest: {stragglers}")
        self._children.stop(REPORT_SECONDS if status else 0)
        return status

    def last_ranks(self) -> set[int]:
        """Return the ranks of the last group."""
        return {process.rank for process in self._last_group(self._processes())}

    def _processes(self) -> list[RankProcess]:
        return [*self._own, *self._hosts.processes]

    def _last_group(self, processes: list[RankProcess]) -> list[RankProcess]:
        groups = {
            process: (self._histories.setdefault(history, len(self._histories)), process.epoch)
            for process in processes
            if (history := process.history)
        }
        last = max(groups.values(), default=None)
        return [process for process, group in groups.items() if group == last]

    def _latest(self) -> dict[int, RankProcess]:
        return {process.rank: process for process in self._own}

    def _note_exits(self, statuses: dict[int, int]) -> None:
        for rank, status in statuses.items():
            self._latest()[rank].status = status
            self._supervisor.on_exit(rank)

    def _outcome(self) -> int | None:
        """Return the job's status, if that is settled."""
        processes = self._processes()
        last = self._last_group(processes)
        if failed := [p.status for p in processes if p.has_job_failed and not p.is_alive]:
            if self._children.running or self._restarts.are_left:
                self._children.say(JOB_FAILED)
            return root_cause(failed) or 1
        # A rank that has closed its group may be saving.
        if any(process.closed and process.is_alive for process in processes):
            return None
        if _has_finished(last):
            for other in last:
                if other.status and other not in self._own:
                    self._children.say(f"rank {other.rank} {describe_exit(other.status)}")
            return root_cause(process.status for process in last)
        losses = [process.status for process in processes if process.is_lost]
        # Only a launcher that names the leader can have `init` go on without a rank.
        if losses and not (last or self._supervisor.info.elects):
            self._children.say("a rank has failed before the first group, which needs them all")
            return root_cause(losses)
        return self._outcome_if_too_few(processes, last, losses)

    def _outcome_if_too_few(
        self, processes: list[RankProcess], last: list[RankProcess], losses: list[int | None]
    ) -> int | None:
        has_new_failure = any(p.status and not p.is_lost for p in self._latest().values())
        have_all_ended = not (has_new_failure or any(p.is_alive for p in processes))
        min_size = self._supervisor.info.min_size
        shortfall = min_size - (self._size - len(losses))
        if have_all_ended:
            self._unlisted.lead()
        if not self._unlisted.are_fewer_than(max(shortfall, int(have_all_ended))):
            return None
        if (status := self._unlisted.status) is not None:
            return status
        if shortfall > 0:
            self._children.say(f"fewer than {min_size} ranks are left")
            return root_cause(losses)
        # If no group ever formed, one rank's success is enough.
        if not last and any(process.status == 0 for process in processes):
            return 0
        return root_cause(process.status for process in [*last, *reversed(processes)]) or 1

    def _replace_failed_ranks(self) -> None:
        processes = self._processes()
        last = self._last_group(processes)
        is_over = _has_finished(last) or any(process.has_job_failed for process in processes)
        for process in self._latest().values():
            if not process.status or process.is_lost or is_over:
                continue
            if self._restarts.are_left:
                self._children.say(self._restarts.schedule(process.rank, f"rank {process.rank}"))
                self._own.append(self._supervisor.on_start(process.rank))
            else:
                process.is_lost = True
        for rank in [] if is_over else self._restarts.take_due():
            self._start(rank)
        latest = self._latest().values()
        is_short = self._size - sum(p.is_lost for p in latest) < self._supervisor.info.min_size
        if is_short and not self._supervisor.has_had_joiners:
            return  # A first group takes whoever has not been retired, however few.
        # Joiners must still wait for a rank that succeeded in the last group: the job may be done.
        self._supervisor.retire(
            p.rank for p in latest if p.status or (p.status == 0 and p not in last)
        )

    def _kill_stuck_rank(self) -> None:
        last = self._last_group(self._processes())
        left_out = [
            process
            for process in self._own
            if last and process.history == last[0].history
            if process not in last or _is_given_up(process, last)
            if process.is_alive and not process.closed and self._restarts.are_left
        ]
        if stuck := self._watchdog.choose(left_out):
            self._children.say(f"killing rank {stuck[0].rank}, which {stuck[1]}")
            self._children.kill(stuck[0].rank)

    def _wind_down(self) -> int | None:
        """After a signal, wait for every rank except joiners whose group has gone."""
        latest, running = self._latest(), self._children.running
        if not self._last_group(self._processes()):
            self._supervisor.retire(rank for rank in latest if rank not in running)
            return None if running else 0
        return None if any(latest[rank].history for rank in running) else 0


def _is_given_up(process: RankProcess, group: list[RankProcess]) -> bool:
    """Whether most of the others would go on without it, though they may be too few to."""
    others = [each for each in group if each.is_alive and each is not process]
    return 2 * sum(process.task in each.given_up for each in others) > len(others)


def _has_finished(group: list[RankProcess]) -> bool:
    return any(p.status == 0 for p in group) and not any(p.is_alive for p in group)
