"""The real `MeshState`s of one group on one thread, with models of gRPC, links and lanes.

Each rank runs a short program of collectives and messages, with no deadline unless one is the
fault. Whatever travels is delayed by seed, and stays in order only on its own stream or link.
"""

import collections
import contextlib
import heapq
import itertools
import math
import random
import re
from unittest import mock

from ringleader.cluster.rpc.channels import Peer
from ringleader.collective.mesh import mesh_state
from ringleader.collective.mesh.mesh_state import MeshState
from ringleader.errors import AbortedError
from ringleader.proto.data_plane_pb2 import Hello

LIVENESS_TIMEOUT = 4.0
# How long a process that is exiting waits for its GoAways to be read. A stall is shorter.
GOAWAY_TIMEOUT, MAX_STALL = 2.0, 1.0
# Enough for two late dials, a stall and the grace period.
MAX_RECOVERY = 3.0
FAULTS = ["kill", "freeze", "abort", "raise", "leave", "withdraw", "oversleep"]


def _departures_are_losses(state, rank, goaway, now):
    return state.stream_ended(rank, state._peers[rank].lost(), now)


def _fail_at_once(state, cause, finished):
    return state.fail(cause)


BUGS = {
    "fail-under-slower-ranks": (MeshState, "_fail_after", _fail_at_once),
    "endless-grace": (mesh_state, "GRACE", math.inf),
    "blame-the-closed-link": (mesh_state, "_CLOSED_LINK_TIMEOUT", 0),
    "departures-are-losses": (MeshState, "_depart", _departures_are_losses),
    "failed-dials-are-losses": (MeshState, "_is_lost", lambda s, rank, _: rank not in s.departed),
}


def planted(bug):
    return mock.patch.object(*BUGS[bug]) if bug else contextlib.nullcontext()


class End:
    """One end of a link or of a stream."""

    def __init__(self, rank, purpose, other=None):
        self.rank, self.purpose = rank, purpose
        self.other = other
        if other:
            other.other = self
        self.is_open, self.arrival = True, 0.0
        # A link's.
        self.inbox, self.has_ended = collections.deque(), False
        # A stream's. It is held once the negotiation is over.
        self.is_dialler, self.is_held, self.link = other is None, False, None


class Broken(Exception):
    """A call has failed."""


class Rank:
    """What `Mesh`, `DataPlane` and the two lanes do around one state machine."""

    def __init__(self, world, number):
        self.world, self.number = world, number
        self.state = MeshState(number, world.peers)
        self.is_alive = True
        self.has_started = self.is_formed = self.is_closed = False
        self.stalled_until, self.gone_at, self.goaway = 0.0, math.inf, None
        self.streams, self.early_hellos, self.sockets = [], [], []
        self.links, self.detached = {}, {}
        self.calls, self.last_call, self.deadline = -1, math.inf, math.inf
        self.finished, self.program = -1, None
        # The ranks that this one cannot do without, and those that it has sent its GoAway.
        self.needs, self.told = set(), set()

    def __str__(self):
        return f"rank {self.number}"

    def handle(self, event, *arguments):
        was_closed, failure = self.is_closed, self.state.failure
        actions = getattr(self.state, event)(*arguments)
        self.is_closed |= event == "close"
        self.world.note(self, event, *arguments, "->", *actions)
        self.world.require(failure in (None, self.state.failure), f"{self} changed its root cause")
        if self.state.failure and not failure and not was_closed:
            self.world.check_root_cause(self)
        for action in actions:
            is_allowed = not was_closed or isinstance(action, mesh_state.Close)
            self.world.require(is_allowed, f"{self} acted after it closed")
            getattr(self, f"_{type(action).__name__.lower()}")(*action)
        self.world.at(self.state.wake_at, self, self._tick)

    def _tick(self):
        if self.state.wake_at <= self.world.now:
            self.handle("tick", self.world.now)

    # The actions.

    def _dial(self, purpose, rank):
        self.world.require(self.goaway is None, f"{self} dialled after its GoAway")
        ours = End(self, purpose)
        theirs = End(self.world.ranks[rank], purpose, ours)
        self.streams.append(ours)
        self.world.dial(ours, theirs)

    def _attach(self, purpose, rank, link):
        self.world.require((purpose, rank) not in self.links, f"{self} has two links to {rank}")
        self.links[purpose, rank] = link

    def _close(self, link):
        self.world.send(link, setattr, link.other, "has_ended", True)

    def _detach(self, rank, for_good):
        self.detached[rank] = for_good or self.detached.get(rank, False)

    def _limit(self, last_call):
        self.last_call = last_call
        self.handle("reached", self.calls, self.finished)

    def _diagnose(self, *call):
        stragglers = dict.fromkeys(self.world.sleepers, "is asleep")
        when = self.world.now + self.world.rng.choice([0.01, 0.5, 10])
        self.world.at(when, self, self.handle, "diagnosed", mesh_state.Diagnose(*call), stragglers)

    def _leave(self, goaway):
        self.world.require(self.goaway in (None, goaway), f"{self} changed its GoAway")
        if self.goaway is None:
            self.goaway, self.gone_at = goaway, self.world.now
            for stream in [*self.streams]:
                if stream.is_held:
                    self._go_away(stream)
                elif stream.is_dialler:
                    self.hang_up(stream)

    # The control streams.

    def on_hello(self, stream):
        if not self.has_started:
            self.early_hellos.append(stream)
        elif self.goaway is not None:
            self._go_away(stream)
        elif stream.is_open:
            self.streams.append(stream)
            self.handle("accepted", stream.purpose, stream.other.rank.number)
            stream.is_held = stream.purpose in (Hello.WATCH, Hello.CALL_BACK)
            if not stream.is_held:
                self.world.send(stream, stream.other.rank.on_offer, stream.other)

    def on_offer(self, stream):
        if stream.is_open and stream.other.rank.is_alive:
            stream.link = End(self, stream.purpose)
            link = End(stream.other.rank, stream.purpose, stream.link)
            self.sockets.append(stream.link)
            link.rank.sockets.append(link)
            self.world.send(stream, stream.other.rank.on_choice, stream.other, link)
            self._negotiated(stream)

    def on_choice(self, stream, link):
        stream.link = link
        self._negotiated(stream)
        if self.goaway is not None:
            self._go_away(stream)

    def on_end(self, stream, goaway=None):
        was_open, stream.is_open, peer = stream in self.streams, False, stream.other.rank.number
        if was_open:
            self.hang_up(stream)
            if not stream.is_held:
                self._negotiated(stream)
            if stream.is_dialler or stream.link:
                end = self.world.peers[peer].lost() if goaway is None else goaway
                self.handle("stream_ended", peer, end, self.world.now)
            elif stream.purpose in (Hello.WATCH, Hello.CALL_BACK):
                self.handle("answered", stream.purpose, peer, None)

    def hang_up(self, stream):
        stream.is_open = False
        self.streams.remove(stream)
        self.world.send(stream, stream.other.rank.on_end, stream.other)

    def _negotiated(self, stream):
        stream.is_held = True
        event = "negotiated" if stream.is_dialler else "answered"
        self.handle(event, stream.purpose, stream.other.rank.number, stream.link)

    def _go_away(self, stream):
        if stream.other.is_dialler or stream.link:
            self.told.add(stream.other.rank.number)
        self.world.send(stream, stream.other.rank.on_end, stream.other, self.goaway)

    # The process. Its program is a generator, which yields whenever it must wait.

    def start(self, steps):
        self.has_started, self.program = True, self._run(steps)
        for stream in self.early_hellos:
            self.on_hello(stream)

    def die(self):
        self.is_alive = False
        for stream in [*self.streams]:
            self.hang_up(stream)
        for link in self.sockets:
            self._close(link)
        self.world.vanish(self)

    def _run(self, steps):
        world, regroups = self.world, self.world.rng.random() < 0.3
        try:
            yield from self._form()
            for step, *arguments in steps:
                if step == "leave":
                    break
                yield from getattr(self, f"_{step}")(*arguments)
        except Broken:
            pass
        yield from self._sleep(world.rng.choice([0, 0, 0.5]))
        self.handle("close", max(self.calls, 0), regroups)
        if not regroups:
            world.at(patience := world.now + GOAWAY_TIMEOUT, self, id, None)
            while world.now < patience and self.streams:
                yield
            world.note(self, "exits")
            self.die()

    def _form(self):
        for hop in self._hops():
            self.needs.update(hop)
            for peer in hop:
                self.handle("need_link", Hello.COLLECTIVE, peer)
        yield from self._collective(rounds=2)
        self.is_formed = True
        self.handle("formed")

    def _collective(self, rounds=1):
        self.calls += 1
        if self.calls > self.last_call:
            self.handle("reached", self.calls, self.finished)
            raise Broken
        for target, source in self._hops() * rounds:
            yield from self._send(target, Hello.COLLECTIVE)
            yield from self._receive(source, Hello.COLLECTIVE)
        self.finished = self.calls

    def _send(self, peer, purpose=Hello.MESSAGES):
        link = yield from self._wait_for(purpose, peer, lambda link: not link.has_ended)
        self.world.send(link, link.other.inbox.append, None)

    def _receive(self, peer, purpose=Hello.MESSAGES):
        (yield from self._wait_for(purpose, peer, lambda link: link.inbox)).inbox.popleft()

    def _probe(self, peer):
        """Like a receive that is never waited for, it needs a link and no answer."""
        self.handle("need_link", Hello.MESSAGES, peer)
        yield from ()

    def _sleep(self, seconds):
        self.world.at(end := self.world.now + seconds, self, id, None)
        while self.world.now < end:
            yield

    def _give_up(self, between_calls):
        self.handle("fail", AbortedError(f"{self} gave up"), self.calls if between_calls else None)
        yield from ()

    def _wait_for(self, purpose, peer, is_ready):
        if (purpose, peer) not in self.links:
            self.handle("need_link", purpose, peer)
        world = self.world
        self.needs.add(peer)
        began, deadline = world.now, world.now + world.timeout
        world.at(deadline, self, id, None)
        while self.goaway is None:
            link = self.links.get((purpose, peer))
            if link and is_ready(link):
                return link
            if link.has_ended if link else self.detached.get(peer):
                self.handle("link_closed", peer, self.finished, world.now)
                break
            if world.now >= deadline:
                self.handle("timed_out", mesh_state.Diagnose(world.timeout, [peer], 0), world.now)
                break
            yield
        while not self.state.failure:
            yield
        world.check_wait(self, world.ranks[peer], began)
        raise Broken

    def _hops(self):
        """Return the ranks to send to and receive from, as in a dissemination barrier."""
        size = len(self.world.peers)
        distances = [1 << k for k in range((size - 1).bit_length())]
        return [((self.number + d) % size, (self.number - d) % size) for d in distances]


class World:
    """The clock and the network. It injects the faults, and so knows which errors are true."""

    def __init__(self, seed, log=None):
        self.rng, self.now = random.Random(seed), 0.0
        self._seed, self._log = seed, log
        self._events, self._order = [], itertools.count()
        # Two streams differ by less than the grace period, as the product assumes.
        self._max_delay = self.rng.choice([0.001, 0.02, 0.1])
        self.peers = [Peer(f"host{n}", alias=f"task{n}") for n in range(self.rng.randint(2, 8))]
        self.ranks = [Rank(self, number) for number in range(len(self.peers))]
        self.timeout, self.sleepers, self.frozen = math.inf, [], set()
        # Patterns for the errors that the faults justify.
        self.causes = []

    def at(self, time, rank, action, *arguments):
        if time < math.inf:
            heapq.heappush(self._events, (time, next(self._order), rank, action, arguments))

    def send(self, end, action, *arguments):
        """Run an action at the other end, after whatever was sent there before."""
        end.arrival = max(end.arrival, self.now + self._max_delay * self.rng.random() ** 2)
        self.at(end.arrival, end.other.rank, action, *arguments)

    def dial(self, ours, theirs):
        ours.arrival = self.now + self.rng.choice([0, 0, 0, 0, 0.7]) * self.rng.random()
        self.send(ours, theirs.rank.on_hello, theirs)
        self.at(ours.arrival, ours.rank, self._ping, ours)

    def run(self):
        while self._events:
            self.now, order, rank, action, arguments = heapq.heappop(self._events)
            if not rank.is_alive or rank in self.frozen:
                continue
            if self.now < rank.stalled_until:
                # With its place kept, so that what was sent in order still arrives in order.
                heapq.heappush(self._events, (rank.stalled_until, order, rank, action, arguments))
                continue
            action(*arguments)
            if rank.is_alive and rank.program:
                next(rank.program, None)

    def inject(self, fault, rank, steps):
        """Schedule a fault, or write it into a rank's steps."""
        when, place = self.rng.uniform(0, 40 * self._max_delay + 1), self.rng.randint(0, len(steps))
        number = rank.number
        match fault:
            case "kill" | "freeze" | "abort":
                self.at(when, rank, self._strike, fault, rank)
            case "leave":
                steps.insert(place, ("leave",))
                self.causes.append(rf"{rank} \S+ left")
            case "raise" | "withdraw":
                steps.insert(self.rng.choice([0, place]), ("give_up", fault == "withdraw"))
                self.causes.append(f"{rank} gave up")
            case "oversleep":
                steps.insert(place, ("sleep", 60))
                self.timeout = 30
                self.sleepers.append(number)
                self.causes.append(r"rank \d \S+ waited 30 s")

    def stall(self, rank):
        """Have a rank hold the GIL, which stops all but its answers to pings."""
        rank.stalled_until = self.now + self.rng.uniform(0, MAX_STALL)
        self.note(rank, f"stalls until {rank.stalled_until:.3f}")

    def vanish(self, rank):
        """Note that a rank has died or frozen, which those that dialled it will notice."""
        rank.gone_at = min(rank.gone_at, self.now)
        for other in self.ranks:
            for stream in other.streams:
                if stream.is_dialler and stream.other.rank is rank:
                    self.at(self.now, other, self._ping, stream)

    def check_wait(self, rank, peer, began):
        """A wait for a rank that is gone has ended."""
        waited = self.now - max(began, peer.gone_at)
        limit = MAX_RECOVERY + LIVENESS_TIMEOUT * (peer in self.frozen)
        self.require(waited <= limit, f"{rank} waited {waited:.1f} s for {peer}, which was gone")

    def check_root_cause(self, rank):
        error = str(rank.state.failure)
        # Of a rank that exited before the two had a stream, another can only say that it is gone.
        unheard = [r for r in rank.needs if not self.ranks[r].is_alive]
        unheard = [r for r in unheard if rank.number not in self.ranks[r].told]
        self.causes += [f"lost task{r} " for r in unheard if self.causes]
        is_true = any(re.search(cause, error) for cause in self.causes)
        self.require(is_true, f"{rank} has a false root cause: {error}")

    def require(self, condition, claim):
        assert condition, f"seed {self._seed}, at {self.now:.3f} s: {claim}"

    def note(self, *words):
        if self._log:
            self._log(f"{self.now:8.3f}", *map(_short, words))

    def _strike(self, fault, rank):
        self.note(rank, "is struck:", fault)
        if fault == "abort":
            self.causes.append(f"{rank} aborted")
            rank.handle("fail", AbortedError(f"{rank} aborted"))
            return
        self.causes.append(f"lost task{rank.number} ")
        if fault == "kill":
            rank.die()
            return
        self.frozen.add(rank)
        self.vanish(rank)

    def _ping(self, stream):
        """Only the end that dialled finds out that the other is not there."""
        if stream.other.rank in self.frozen:
            self.at(self.now + LIVENESS_TIMEOUT, stream.rank, stream.rank.on_end, stream)
        elif not stream.other.rank.is_alive:
            self.send(stream.other, stream.rank.on_end, stream)


def _short(value):
    if isinstance(value, End):
        return "link"
    if isinstance(value, tuple):
        return f"{type(value).__name__}({', '.join(map(_short, value))})"
    return f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())


def _programs(rng, size):
    """Return steps for each rank that fit together, so that none fails without a fault."""
    programs = [[] for _ in range(size)]
    for _ in range(rng.randint(0, 8)):
        a, b = rng.sample(range(size), 2)
        match rng.randrange(4):
            case 0:
                for steps in programs:
                    steps.append(("collective",))
            case 1:
                programs[a].append(("send", b))
                programs[b].append(("receive", a))
            case 2:
                programs[a].append(("probe", b))
            case 3:
                programs[a].append(("sleep", rng.uniform(0, 1)))
    return programs


def storm(seed, log=None):
    """Run one group through up to two faults, and return the `World`."""
    world = World(seed, log)
    rng, ranks = world.rng, world.ranks
    programs = _programs(rng, len(ranks))
    faults = rng.choices(FAULTS, k=rng.choice([0, 1, 1, 2]))
    for fault, rank in zip(faults, rng.sample(ranks, len(faults)), strict=True):
        world.inject(fault, rank, programs[rank.number])
    for rank, steps in zip(ranks, programs, strict=True):
        world.at(rng.uniform(0, 0.2), rank, rank.start, steps)
        if rng.random() < 0.3:
            world.at(rng.uniform(0, 2) ** 2, rank, world.stall, rank)
    world.run()
    for rank in ranks:
        if rank.is_alive and rank not in world.frozen:
            world.require(rank.is_closed, f"{rank} hangs")
    if faults == ["raise"]:
        # It came after that rank's `init` had returned, so every other's must have.
        world.require(all(rank.is_formed for rank in ranks), "the group formed on only some ranks")
    if faults in (["leave"], ["withdraw"]):
        counts = [rank.finished for rank in ranks]
        world.require(len(set(counts)) == 1, f"a collective ended on only some ranks: {counts}")
    return world
