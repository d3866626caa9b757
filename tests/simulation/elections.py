"""Election state machines on one thread, over a network that misbehaves by seed."""

import heapq
import itertools
import math
import random

from ringleader.cluster.election.committees import create_election
from ringleader.cluster.election.vote import Timing

TIMING = Timing()


class Simulation:
    """Checks, whenever a task may have gained the lead, that no other believes that it leads."""

    liveness = 10.0

    def __init__(self, seed, size, log=None):
        self.rng = random.Random(seed)
        self.names = [f"n{i}" for i in range(size)]
        self.timing = Timing.among(size)
        self.now = 0.0
        self.elections = {}
        self.resigned = set()
        self.messages = 0
        self.loss, self.max_delay = 0.0, 0.01
        self.cut = set()  # Directed pairs that carry nothing.
        # While this is set, a cut is a firewall that resets and refuses connections.
        self.rejecting = False
        self.frozen_until = dict.fromkeys(self.names, 0.0)
        self._clocks, self._timers = {}, {}
        # For each task, the latest request to arrive on each of its streams.
        self._arrived = {}
        self._events, self._order = [], itertools.count()
        self._seed, self._log = seed, log
        self._elected = {}

    def start(self, name):
        """Start a task with no memory, and a clock of its own."""
        self.kill(name)
        self.note(name, "starts")
        self.resigned.discard(name)
        self._clocks[name] = self.rng.uniform(0, 1e3), self.rng.uniform(0.95, 1.05)
        rng = random.Random(self.rng.random())
        now = self._clock(name)
        election = create_election(name, self.names, self.names[0], self.liveness, now, rng)
        self.elections[name], self.frozen_until[name] = election, 0.0
        self._arrived[name], self._timers[name] = {}, math.inf
        self._set_timer(name, election)

    def kill(self, name):
        """End a task's process, which its voters notice unless they are cut off from it."""
        if self.elections.pop(name, None):
            self.note(name, "dies")
            for request in self._arrived[name].values():
                self._hang_up(request)

    def resign(self, name):
        if election := self.elections.get(name):
            self.note(name, "resigns")
            self.resigned.add(name)
            self._send(name, election, election.resign(self._clock(name)))

    def freeze(self, name, seconds):
        self.note(name, f"stands still for {seconds:.2f} s")
        self.frozen_until[name] = max(self.frozen_until[name], self.now + seconds)

    def partition(self, pairs):
        self.note("cut:", *(f"{a}>{b}" for a, b in sorted(pairs)))
        self.cut = pairs
        for requests in self._arrived.values():
            for request in requests.values():
                if self.is_rejected(request.voter, request.sender):
                    self._hang_up(request)

    def is_rejected(self, one, other):
        return self.rejecting and ((one, other) in self.cut or (other, one) in self.cut)

    def heal(self):
        self.loss, self.max_delay = 0.0, 0.01
        self.partition(set())
        for name in self.names:
            if name not in self.elections or name in self.resigned:
                self.start(name)

    def misbehave(self):
        """Inject one random fault."""
        rng, name = self.rng, self.rng.choice(self.names + self.elected())
        pairs = itertools.permutations(self.names, 2)
        match rng.randrange(8):
            case 0:
                rng.choice([self.kill, self.resign])(name)
            case 1 | 2:
                for other in rng.sample(self.names, rng.randint(1, len(self.names))):
                    self.start(other)
            case 3:
                side = {name, *rng.sample(self.names, rng.randrange(len(self.names)))}
                self.partition({(a, b) for a, b in pairs if (a in side) != (b in side)})
            case 4:
                self.partition({pair for pair in pairs if rng.random() < 0.3})
            case 5:
                self.loss, self.max_delay = rng.choice([0, 0.1, 0.5]), rng.choice([0.01, 0.3, 1.5])
            case 6:
                self.freeze(name, rng.uniform(0, 3))
            case 7:
                self.heal()

    def run(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            event = heapq.heappop(self._events)
            self.now, order, action, name, *arguments = event
            if self.now < (thaw := self.frozen_until.get(name, 0)):
                # With its place kept, so that what was sent in order still arrives in order.
                heapq.heappush(self._events, (thaw, order, *event[2:]))
            else:
                action(name, *arguments)
        self.now = end

    def known_leaders(self):
        return {
            name: election.leader(self._clock(name)) for name, election in self.elections.items()
        }

    def leaders(self):
        return [name for name in self.elections if self.leads(name)]

    def leads(self, name):
        return name in self.elections and self.elections[name].leader(self._clock(name)) == name

    def elected(self):
        return [name for name in self.elections if self.is_elected(name)]

    def is_elected(self, name):
        return name in self.elections and self.elections[name].is_elected(self._clock(name))

    def require(self, condition, claim):
        assert condition, f"seed {self._seed}, at {self.now:.3f} s: {claim}"

    def note(self, *words):
        if self._log:
            self._log(f"{self.now:8.3f}", *words)

    def _check_leader(self, name):
        """A task has handled an event, which is the only way to be elected."""
        self._elected = {n: None for n in (*self._elected, name) if self.is_elected(n)}
        if len(self._elected) > 1:
            self.require(self.rejecting, f"{[*self._elected]} lead at once")
            leaders = [*filter(self.leads, self._elected)]
            self.require(len(leaders) < 2, f"{leaders} lead at once")

    def _clock(self, name):
        offset, rate = self._clocks[name]
        return offset + rate * self.now

    def _at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, *arguments))

    def _delay(self):
        return self.max_delay * self.rng.random() ** 3

    def _transmit(self, source, target, action, *arguments):
        self.messages += 1
        if (source, target) not in self.cut and self.rng.random() >= self.loss:
            self._at(self.now + self._delay(), action, target, *arguments)

    def _send(self, name, election, requests):
        for request in requests:
            self._transmit(request.sender, request.voter, self._on_request, election, request)
        self._set_timer(name, election)
        self._check_leader(name)

    def _set_timer(self, name, election):
        offset, rate = self._clocks[name]
        when = max((election.wake_at - offset) / rate, self.now) + 1e-4
        if when < self._timers[name]:
            self._timers[name] = when
            self._at(when, self._tick, name, election, when)

    def _tick(self, name, election, when):
        if self.elections.get(name) is election and self._timers[name] == when:
            self._timers[name] = math.inf
            self._send(name, election, election.tick(self._clock(name)))

    def _hang_up(self, last):
        when = self.now + self._delay() + self._delay() + self._delay()
        self._at(when, self._probe, last.voter, last)

    def _probe(self, name, last):
        is_dead = last.sender not in self.elections and (name, last.sender) not in self.cut
        election = self.elections.get(name)
        if election and (is_dead or self.is_rejected(name, last.sender)):
            election.on_refusal(last, self._clock(name))
            self._send(name, election, [])

    def _on_request(self, name, sender, request):
        if election := self.elections.get(name):
            if self.elections.get(request.sender) is sender:
                self._arrived[request.sender][name, request.in_committee] = request
            if request.sender not in self.elections or self.is_rejected(name, request.sender):
                self._hang_up(request)  # A stream ends only after its last message.
            reply = election.on_request(request, self._clock(name))
            self._transmit(name, request.sender, self._on_reply, sender, request, reply)
            self._send(name, election, [])

    def _on_reply(self, name, election, request, reply):
        # A reply comes back on its own call, so it cannot reach a later incarnation of the sender.
        if self.elections.get(name) is election:
            self._check_leader(name)
            self._send(name, election, election.on_reply(request, reply, self._clock(name)))
