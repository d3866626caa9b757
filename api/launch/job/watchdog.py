"""Tells a rank that is stuck from one that a group has merely left out.

The second has left its old group, to wait for the next or to save, or is in a call that will soon
fail. The first answers nothing, or still holds its old group while it runs code of its own.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Collection

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import Busy, ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.health import diagnosis
from ringleader.core.deadline import Deadline
from ringleader.core.errors import UnavailableError
from ringleader.launch.job.supervisor import RankProcess
from ringleader.proto.recorder_pb2 import Activity

# How long a rank must look stuck. It has already kept the others waiting for a timeout.
_STUCK_SECONDS = 2.0
_POLL_SECONDS = 0.25
# A longer gap between two checks means that the job was suspended.
_SUSPENDED_SECONDS = 1.0
_MAX_ALLOWANCE = 300.0


class Watchdog:
    """Call `choose` many times a second. `peer` says where a process is."""

    def __init__(self, settings: Settings, peer: Callable[[RankProcess], channels.Peer]) -> None:
        self._client, self._peer = ClusterClient(Identity(), settings), peer
        self._probes: dict[RankProcess, concurrent.futures.Future[str]] = {}
        self._checked_at = self._resumes_at = time.monotonic()
        self._chosen: RankProcess | None = None

    def choose(self, left_out: Collection[RankProcess]) -> tuple[RankProcess, str] | None:
        """Watch these processes of this host, and return one that is to be killed, with why.

        It gives one at a time, so that each is sure of its restart.
        """
        now, before = time.monotonic(), self._checked_at
        self._checked_at = now
        # Timeouts run on in a suspended job, so a healthy rank may be late by as long as that took.
        if now - before > _SUSPENDED_SECONDS:
            self._resumes_at = max(self._resumes_at, now + min(now - before, _MAX_ALLOWANCE))
        watched = left_out if now >= self._resumes_at else ()
        for process in self._probes.keys() - watched:
            self._probes.pop(process).cancel()
        for process in watched:
            if process not in self._probes:
                self._probes[process] = loop.submit(self._wait_until_stuck(process))
        for process, probe in self._probes.items():
            if probe.done() and not (self._chosen and self._chosen.is_alive):
                self._chosen = process
                return process, probe.result()
        return None

    async def _wait_until_stuck(self, process: RankProcess) -> str:
        peer, patience = self._peer(process), Deadline(_STUCK_SECONDS)
        while True:
            (report,) = await diagnosis.inspect(self._client, [peer], patience.timeout)
            if not (symptom := _symptom(report, process.epoch)):
                patience = Deadline(self._client.settings.liveness_timeout)
            elif patience.expired:
                return symptom
            await asyncio.sleep(_POLL_SECONDS)


def _symptom(report: diagnosis.RankReport, epoch: int) -> str:
    if isinstance(report, Activity):
        old = (each for each in report.ranks if each.HasField("epoch") and each.epoch == epoch)
        if any(not each.pending for each in old):
            return f"is stuck at {report.site}" if report.site else "is stuck"
    elif isinstance(report, Busy):
        return "is stuck, and may hold the GIL"
    return "is frozen" if type(report) is UnavailableError else ""
