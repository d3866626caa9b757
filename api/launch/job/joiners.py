"""`ringleader run --join`: processes that join, each by itself, a job that is already running."""

import signal

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.launch.job import addressing
from ringleader.launch.job.joined_job import JoinedJob
from ringleader.launch.job.ranks import RankProcesses
from ringleader.launch.job.restarts import Restarts
from ringleader.launch.job.supervisor import RankProcess, Supervisor
from ringleader.launch.job.watchdog import Watchdog
from ringleader.launch.processes import root_cause

_LEFT_AFTER_SIGTERM = 128 + signal.SIGTERM


class Joiners:
    """It follows the job too, so that no process waits to join one that has ended."""

    def __init__(
        self,
        children: RankProcesses,
        count: int,
        address: str,
        settings: Settings,
        restarts: Restarts,
    ) -> None:
        self._children, self._count, self._restarts = children, count, restarts
        self._address, self._settings = address, settings
        self._job = JoinedJob(address, settings)
        # One for each process, since we do not know what task it will be.
        self._supervisors: dict[int, Supervisor] = {}
        self._processes: dict[int, RankProcess] = {}
        self._watchdog = Watchdog(settings, self._peer)

    def run(self) -> int:
        """Return the first failure that no restart has made good, or else 0."""
        children, statuses = self._children, dict[int, int]()
        for index in range(self._count):
            self._start(index, self._address)
        while children.running or self._restarts.pending:
            statuses |= (ended := children.watch())
            for index, status in ended.items():
                if process := self._processes.get(index):
                    process.status = status
            if children.stop_signal:
                break
            if self._job.has_ended or any(s.has_job_failed for s in self._supervisors.values()):
                self._kill_outsiders()
                break
            self._kill_stuck_process()
            self._restart([index for index, status in ended.items() if status])
        while children.running:
            statuses |= children.watch()
        has_succeeded = 0 in statuses.values()
        return root_cause(
            s for s in statuses.values() if not (has_succeeded and s == _LEFT_AFTER_SIGTERM)
        )

    def close(self) -> None:
        """Stop following the job."""
        self._job.close()
        self._watchdog.choose(())
        for supervisor in self._supervisors.values():
            supervisor.close()

    def _left_out(self) -> list[RankProcess]:
        """Return the processes that are still in a group that the job has gone on from."""
        return [
            process
            for process in self._processes.values()
            if process.is_alive and process.history and not process.closed
            if process.epoch < self._job.epoch and process.task in self._job.unlisted
        ]

    def _peer(self, process: RankProcess) -> channels.Peer:
        return channels.Peer(self._job.unlisted[process.task], Identity(task=process.task))

    def _kill_stuck_process(self) -> None:
        left_out = self._left_out()
        self._job.ignored = {self._job.unlisted[process.task] for process in left_out}
        if stuck := self._watchdog.choose(left_out if self._restarts.are_left else ()):
            self._children.say(f"killing rank {stuck[0].rank}, which {stuck[1]}")
            self._children.kill(stuck[0].rank)

    def _kill_outsiders(self) -> None:
        left_out = self._left_out()
        for index, process in self._processes.items():
            if process.is_alive and (process in left_out or not process.task):
                how = "without it" if process.task else "before it was let in"
                self._children.say(f"killing rank {index}: the job ended {how}")
                self._children.kill(index)

    def _restart(self, failed: list[int]) -> None:
        for index in failed:
            if self._restarts.are_left:
                self._children.say(self._restarts.schedule(index, f"rank {index}"))
        for index in self._restarts.take_due():
            # The task that we were given may have gone since.
            self._start(index, ",".join(self._job.addresses))

    def _start(self, index: int, address: str) -> None:
        info = ""
        if server_def := self._job.server_def:
            if index in self._supervisors:
                self._supervisors[index].close()
            supervisor = self._supervisors[index] = Supervisor(server_def, 0, elects=False)
            self._processes[index] = supervisor.on_join(index)
            info = supervisor.info.encode()
        restarts = self._restarts.counts[index], self._restarts.limit
        variables = addressing.joiner_environment(
            address, self._job.listed, self._settings, index, self._count, restarts, info
        )
        self._children.start(index, variables)
