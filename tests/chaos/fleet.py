"""Starts, stops and cuts off the ranks, and checks all that they report."""

import collections
import contextlib
import json
import select
import signal
import time
from pathlib import Path

import psutil

from benchmarks import namespaces
from tests.chaos import firewall
from tests.chaos.fork_server import fork_server

LIVENESS = 2
PATIENCE = 30


class Violation(AssertionError):
    """A hang, a wrong result, a split group or a false alarm."""


def task(rank):
    return f"/job:worker/replica:0/task:{rank}"


class Fleet:
    """`placement` gives each rank's host."""

    program = ("tests.chaos.collectives",)
    liveness = LIVENESS
    # `run_elastic` keeps its errors to itself.
    reports_errors = True

    def __init__(self, start, hosts, placement, transport, bug):
        self.hosts = [hosts[index] for index in placement]
        self.ranks = range(len(placement))
        self.processes = {}
        # What the ranks have reported since the last `mark`.
        self.events = []
        self.steps = 0
        self.marked_at = time.monotonic()
        self._start = start
        self._addresses = [f"{host.ip}:{2222 + rank}" for rank, host in enumerate(self.hosts)]
        self._variables = {
            "RINGLEADER_TOKEN": "chaos",
            "RINGLEADER_TRANSPORT": transport,
            "RINGLEADER_LIVENESS_TIMEOUT": str(self.liveness),
            "PLANTED_BUG": bug or "",
        }
        self._unread = collections.defaultdict(bytes)
        # The ranks that have said that they are about to go.
        self._going = set()
        self._cut_hosts = set()
        self.forget_epochs()

    def forget_epochs(self):
        """A job that has lost every rank counts its epochs from 0 again."""
        self._members, self._first_ended, self._last_began = {}, {}, {}

    @property
    def epoch(self):
        return max(self._members)

    def start(self, rank):
        place = {"RINGLEADER_CLUSTER": ",".join(self._addresses), "RINGLEADER_TASK": str(rank)}
        self.processes[rank] = self._start(self.hosts[rank], self._variables | place, *self.program)

    def join(self, rank, contact):
        """Start a rank that the cluster does not list, on the first host."""
        variables = self._variables | {"RINGLEADER_JOIN": self._addresses[contact]}
        self.processes[rank] = self._start(self.hosts[0], variables, *self.program)

    def kill(self, rank):
        if process := self.processes.pop(rank, None):
            process.close()
        self._unread.pop(rank, None)
        self._going.discard(rank)

    def freeze(self, rank):
        self.processes[rank].send_signal(signal.SIGSTOP)

    def order(self, rank, words):
        self.processes[rank].stdin.write(f"{words}\n".encode())

    def cut(self, sources, targets, rule=firewall.DROP):
        """Stop every packet from some ranks' hosts to others'."""
        for host in {self.hosts[rank] for rank in targets}:
            firewall.block(host, {self.hosts[rank] for rank in sources}, rule)
            self._cut_hosts.add(host)

    def heal(self):
        while self._cut_hosts:
            firewall.clear(self._cut_hosts.pop())
        for rank in self.ranks:
            if rank in self.processes:
                self.processes[rank].send_signal(signal.SIGCONT)
            else:
                self.start(rank)

    def leader(self):
        command = "ringleader", "status", self._addresses[0], "--json"
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with contextlib.closing(
                self._start(self.hosts[0], self._variables, *command)
            ) as status:
                # It prints nothing if a busy host was too slow to answer.
                if name := json.loads(status.stdout.read() or "{}").get("leader"):
                    return int(name.rpartition(":")[2])
        raise Violation("a whole cluster has no leader")

    def cpu_seconds(self, rank):
        threads = Path(f"/proc/{self.processes[rank].pid}/task").iterdir()
        with contextlib.suppress(FileNotFoundError):
            return sum(int((t / "schedstat").read_text().split()[0]) for t in threads) / 1e9
        return sum(psutil.Process(self.processes[rank].pid).cpu_times()[:2])

    def mark(self):
        """Forget the events so far, and count time from now."""
        while self._read(0):
            pass
        self.events, self.marked_at = [], time.monotonic()

    def watch(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._read(left)

    def wait_for(self, ranks, what, matches):
        """Return each rank's first matching event since the mark."""
        deadline, found, seen = time.monotonic() + PATIENCE, {}, 0
        while True:
            for event in self.events[seen:]:
                if event["rank"] in ranks and event["at"] > self.marked_at and matches(event):
                    found.setdefault(event["rank"], event)
            if len(found) == len(ranks):
                return list(found.values())
            if time.monotonic() > deadline:
                late = sorted(set(ranks) - found.keys())
                raise Violation(f"a hang: after {PATIENCE} s, ranks {late} have not {what}")
            seen = len(self.events)
            self._read(0.1)

    def wait_until(self, complaint, condition):
        """Return the condition's first true value."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise Violation(f"a hang: after {PATIENCE} s, {complaint}")
            self._read(0.1)
        return value

    def wait_for_group(self, ranks):
        """Wait until exactly these ranks are reducing together."""
        tasks = [task(rank) for rank in sorted(ranks)]
        return self.wait_for(
            ranks, "reduced together", lambda e: e["kind"] == "step" and e["tasks"] == tasks
        )

    def delay(self, events):
        return max(event["at"] for event in events) - self.marked_at

    def _read(self, timeout):
        pipes = {process.stdout: rank for rank, process in self.processes.items()}
        ready = select.select(list(pipes), [], [], timeout)[0]
        for pipe in ready:
            rank = pipes[pipe]
            if not (data := pipe.read(1 << 16)):
                if rank not in self._going:
                    raise Violation(f"rank {rank} exited")
                self.kill(rank)
                self.events.append({"kind": "gone", "rank": rank, "at": time.monotonic()})
                continue
            *lines, self._unread[rank] = (self._unread[rank] + data).split(b"\n")
            for line in lines:
                self._check(json.loads(line) | {"rank": rank})
        return bool(ready)

    def _check(self, event):
        self.events.append(event)
        if event["kind"] in ("exit", "trapped"):
            self._going.add(event["rank"])
            return
        epoch = event["epoch"]
        if event["kind"] == "wrong":
            raise Violation(f"a wrong result: {event}")
        if self._members.setdefault(epoch, event["tasks"]) != event["tasks"]:
            raise Violation(f"a split: epoch {epoch} is {self._members[epoch]}, and also {event}")
        if event["kind"] != "step":
            return
        self.steps += 1
        self._last_began[epoch] = max(event["began"], self._last_began.get(epoch, 0))
        self._first_ended.setdefault(epoch, event["at"])
        for newer, since in self._first_ended.items():
            for older in [epoch] if newer != epoch else self._last_began:
                if older < newer and self._last_began[older] > since:
                    raise Violation(f"a split: epoch {older} took a step after epoch {newer} had")


@contextlib.contextmanager
def running(make, start, placement, transport, bug):
    """Yield the fleet that `make` returns, once its ranks have taken a step together."""
    with namespaces.hosts(max(placement) + 1) as hosts:
        fleet = make(start, hosts, placement, transport, bug)
        try:
            fleet.heal()
            fleet.wait_for_group(fleet.ranks)
            yield fleet
        finally:
            for rank in list(fleet.processes):
                fleet.kill(rank)


@contextlib.contextmanager
def fleet_of(placement, transport, bug=None):
    with (
        fork_server("tests.harness.planted", "ringleader.launch.init", "ringleader.cli") as start,
        running(Fleet, start, placement, transport, bug) as fleet,
    ):
        yield fleet
