"""A cluster of election state machines on one thread, over a network that misbehaves by seed."""

import heapq
import itertools
import random

from ringleader.cluster.election import Election, Timing

TIMING = Timing()


class Simulation:
    """Checks, after every event, that at most one node believes that it leads."""

    def __init__(self, seed, size, election=Election):
        self.rng = random.Random(seed)
        self.names = [f"n{i}" for i in range(size)]
        self.now = 0.0
        self.nodes = {}
        self.loss, self.max_delay = 0.0, 0.01
        self.cut = set()  # Directed pairs that carry nothing.
        self.frozen_until = dict.fromkeys(self.names, 0.0)
        self._election, self._clocks = election, {}
        self._events, self._order = [], itertools.count()
        self._seed = seed

    def start(self, name):
        """Start a node with no memory, and a clock of its own."""
        self._clocks[name] = self.rng.uniform(0, 1e3), self.rng.uniform(0.95, 1.05)
        rng = random.Random(self.rng.random())
        node = self._election(name, self.names, self.names[0], TIMING, self._clock(name), rng)
        self.nodes[name], self.frozen_until[name] = node, 0.0
        self._at(self.now, self._tick, name, node)

    def kill(self, name):
        self.nodes.pop(name, None)

    def heal(self):
        self.loss, self.max_delay, self.cut = 0.0, 0.01, set()
        for name in self.names:
            if name not in self.nodes:
                self.start(name)

    def misbehave(self):
        """Inject one random fault."""
        rng, name = self.rng, self.rng.choice(self.names + self.leaders())
        match rng.randrange(8):
            case 0:
                self.kill(name)
            case 1 | 2:
                for other in rng.sample(self.names, rng.randint(1, len(self.names))):
                    self.start(other)
            case 3:
                side = {name, *rng.sample(self.names, rng.randrange(len(self.names)))}
                pairs = itertools.permutations(self.names, 2)
                self.cut = {(a, b) for a, b in pairs if (a in side) != (b in side)}
            case 4:
                self.cut = {p for p in itertools.permutations(self.names, 2) if rng.random() < 0.3}
            case 5:
                self.loss, self.max_delay = rng.choice([0, 0.1, 0.5]), rng.choice([0.01, 0.3, 1.5])
            case 6:
                self.frozen_until[name] = self.now + rng.uniform(0, 3)
            case 7:
                self.heal()

    def run(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, action, name, *arguments = heapq.heappop(self._events)
            if self.now < self.frozen_until[name]:
                self._at(self.frozen_until[name], action, name, *arguments)
                continue
            action(name, *arguments)
            assert len(self.leaders()) <= 1, (
                f"seed {self._seed}: {self.leaders()} lead at {self.now}"
            )
        self.now = end

    def views(self):
        return {name: node.leader(self._clock(name)) for name, node in self.nodes.items()}

    def leaders(self):
        return [name for name, leader in self.views().items() if name == leader]

    def _clock(self, name):
        offset, rate = self._clocks[name]
        return offset + rate * self.now

    def _at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, *arguments))

    def _transmit(self, source, target, action, *arguments):
        if (source, target) not in self.cut and self.rng.random() >= self.loss:
            self._at(self.now + self.max_delay * self.rng.random() ** 3, action, target, *arguments)

    def _send(self, node, appeals):
        for appeal in appeals:
            self._transmit(appeal.sender, appeal.voter, self._answer, node, appeal)

    def _tick(self, name, node):
        if self.nodes.get(name) is node:
            self._send(node, node.tick(self._clock(name)))
            wait = min(node.wake_at - self._clock(name), TIMING.heartbeat)
            self._at(self.now + max(wait, 1e-3), self._tick, name, node)

    def _answer(self, name, sender, appeal):
        if name in self.nodes:
            answer = self.nodes[name].answer(appeal, self._clock(name))
            self._transmit(name, appeal.sender, self._count, sender, appeal, answer)

    def _count(self, name, node, appeal, answer):
        # An answer comes back on its own call, so it cannot reach a later life of the sender.
        if self.nodes.get(name) is node:
            self._send(node, node.count(appeal, answer, self._clock(name)))
