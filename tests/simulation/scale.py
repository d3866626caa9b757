"""How long large clusters take to settle, when each task has one core, which messages use."""

import collections
from typing import NamedTuple

from tests.simulation.elections import Simulation
from tests.simulation.jobs import Job

# Seconds of a core at each end, rounded up from real workers': for a message, and for a connection
# with its handshake.
MESSAGE, CONNECTION = 100e-6, 1.5e-3
# And for each member: that a message lists, the same at the leader, which converts each list only
# once, and that the leader's decision looks at.
MEMBER, CACHED_MEMBER, DECISION = 3e-6, 0.3e-6, 5e-6
# TCP's handshake, HTTP/2's, and the token's challenge.
_TRIPS_TO_CONNECT = 6


class CostlyElection(Simulation):
    """A task does one thing at a time, in the order that things come up."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.worked = collections.Counter()
        self._busy_until = collections.defaultdict(float)
        self._connections = {}
        self._turns = collections.defaultdict(collections.deque)

    def kill(self, name):
        if name in self.elections:
            self._connections = {k: v for k, v in self._connections.items() if name not in k}
        super().kill(name)

    def wait_for(self, condition):
        """Return the seconds until a condition holds."""
        began = self.now
        while not condition():
            self.require(self.now - began < 100 * self.timing.unit, "it does not settle")
            self.run(0.02)
        return self.now - began

    def replace_leader(self, fault):
        """Return the seconds from the leader's "kill" or "freeze" until another task is elected."""
        (leader,) = self.leaders()
        if fault == "kill":
            self.kill(leader)
        else:
            self.freeze(leader, 1e6)
        return self.wait_for(lambda: set(self.elected()) - {leader})

    def _work(self, name, seconds):
        """Return when a task will have done this much more."""
        self.worked[name] += seconds
        self._busy_until[name] = max(self._busy_until[name], self.now) + seconds
        return self._busy_until[name]

    def _at(self, time, action, name, *arguments, cost=0.0):
        super()._at(time, self._queue, name, cost, action, arguments)

    def _queue(self, name, cost, action, arguments):
        super()._at(self._work(name, cost), action, name, *arguments)

    def _take_turn(self, name, cost, then):
        """Do work of which the product starts one piece at each turn of its event loop."""
        self._turns[name].append((cost, then))
        if len(self._turns[name]) == 1:
            self._at(self.now, self._end_turn, name, cost=cost)

    def _end_turn(self, name):
        _, then = self._turns[name].popleft()
        if name in self.elections:
            then()
        if self._turns[name]:
            self._at(self.now, self._end_turn, name, cost=self._turns[name][0][0])

    def _connecting(self):
        return sum(self._delay() for _ in range(_TRIPS_TO_CONNECT))

    def _transmit(self, source, target, action, election, request, *reply):
        self.messages += 1
        arguments = action, target, election, request, *reply
        key = source, target, request.in_committee
        if reply or self._connections.get(key):
            self._at(self._work(source, MESSAGE) + self._delay(), *arguments, cost=MESSAGE)
        elif key not in self._connections:
            self._connections[key] = False

            def connect():
                self._connections[key] = True
                when = self.now + self._connecting() + self._delay()
                self._at(when, *arguments, cost=CONNECTION + MESSAGE)

            self._take_turn(source, CONNECTION + MESSAGE, connect)


class CostlyJob(CostlyElection, Job):
    """The leader's streams cost as much. Its ranks take no steps, and regroup when told to."""

    def regroup(self):
        """Have every rank ask for the next group."""
        for name, rank in self.ranks.items():
            rank.initialised = True
            self._request(name, rank)

    def has_epoch(self, epoch):
        memberships = (rank.slot.current for rank in self.ranks.values())
        return all(membership and membership.epoch >= epoch for membership in memberships)

    def _step(self, name, rank):
        pass

    def _decide(self, name, leadership):
        self._work(name, DECISION * len(self.names))
        super()._decide(name, leadership)

    def _post(self, stream, queue, source, target, take, message):
        self.messages += 1
        at_leader, at_task = (MESSAGE + c * _members_in(message) for c in (CACHED_MEMBER, MEMBER))
        delay = self._delay()
        if message == "open":
            at_leader, at_task, delay = CONNECTION, CONNECTION, delay + self._connecting()

        def send(when, cost):
            queue.append(message)
            self._at(when + delay, self._deliver, target, stream, queue, source, take, cost=cost)

        if queue is stream.down:
            self._take_turn(source, at_leader, lambda: send(self.now, at_task))
        else:
            send(self._work(source, at_task), at_leader)


def _members_in(message):
    if hasattr(message, "members"):
        return len(message.members)
    return sum(map(_members_in, message)) if isinstance(message, tuple) else 0


class Cost(NamedTuple):
    """Messages are for each member, and those of an idle cluster for each second."""

    start_seconds: float
    start_messages: float
    idle_messages: float
    idle_leader_percent: float
    leader_after_kill: float
    regroup_seconds: float
    regroup_messages: float
    leader_after_freeze: float


def measure(size, seed=0):
    """Start a job, let it idle, kill its leader, and freeze the next."""
    job = CostlyJob(seed, size, size)
    job.heal()
    start = job.wait_for(lambda: job.has_epoch(0)), job.messages / size

    job.run(job.timing.promise)
    seconds, sent, worked = 4 * job.timing.heartbeat, job.messages, job.worked["n0"]
    job.run(seconds)
    idle = (job.messages - sent) / size / seconds, 100 * (job.worked["n0"] - worked) / seconds

    began, sent = job.now, job.messages
    killed = job.replace_leader("kill")
    job.regroup()
    job.wait_for(lambda: job.has_epoch(1))
    regroup = job.now - began, (job.messages - sent) / size

    job.start("n0")
    job.run(2 * job.timing.promise)
    return Cost(*start, *idle, killed, *regroup, job.replace_leader("freeze"))
