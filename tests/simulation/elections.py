"""Election state machines on one thread, over a network that misbehaves by seed."""

import heapq
import itertools
import random

from ringleader.cluster.election.vote import Election, Timing

TIMING = Timing()


class Simulation:
    """Checks, whenever a node may have gained the lead, that no other believes that it leads."""

    def __init__(self, seed, size, election=Election, log=None):
        self.rng = random.Random(seed)
        self.names = [f"n{i}" for i in range(size)]
        self.timing = Timing.among(size)
        self.now = 0.0
        self.nodes = {}
        self.resigned = set()
        self.messages = 0
        self.loss, self.max_delay = 0.0, 0.01
        self.cut = set()  # Directed pairs that carry nothing.
        self.frozen_until = dict.fromkeys(self.names, 0.0)
        self._election, self._clocks = election, {}
        self._events, self._order = [], itertools.count()
        self._seed, self._log = seed, log
        self._claimants = {}

    def start(self, name):
        """Start a node with no memory, and a clock of its own."""
        self.kill(name)
        self.note(name, "starts")
        self.resigned.discard(name)
        self._clocks[name] = self.rng.uniform(0, 1e3), self.rng.uniform(0.95, 1.05)
        rng = random.Random(self.rng.random())
        node = self._election(name, self.names, self.names[0], self.timing, self._clock(name), rng)
        self.nodes[name], self.frozen_until[name] = node, 0.0
        self._at(self.now, self._tick, name, node)

    def kill(self, name):
        if self.nodes.pop(name, None):
            self.note(name, "dies")

    def resign(self, name):
        if node := self.nodes.get(name):
            self.note(name, "resigns")
            self.resigned.add(name)
            self._send(name, node, node.resign(self._clock(name)))

    def freeze(self, name, seconds):
        self.note(name, f"stands still for {seconds:.2f} s")
        self.frozen_until[name] = max(self.frozen_until[name], self.now + seconds)

    def partition(self, pairs):
        self.note("cut:", *(f"{a}>{b}" for a, b in sorted(pairs)))
        self.cut = pairs

    def heal(self):
        self.loss, self.max_delay = 0.0, 0.01
        self.partition(set())
        for name in self.names:
            if name not in self.nodes or name in self.resigned:
                self.start(name)

    def misbehave(self):
        """Inject one random fault."""
        rng, name = self.rng, self.rng.choice(self.names + self.leaders())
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

    def views(self):
        return {name: node.leader(self._clock(name)) for name, node in self.nodes.items()}

    def leaders(self):
        return [name for name in self.nodes if self.leads(name)]

    def leads(self, name):
        return name in self.nodes and self.nodes[name].leader(self._clock(name)) == name

    def require(self, condition, claim):
        assert condition, f"seed {self._seed}, at {self.now:.3f} s: {claim}"

    def note(self, *words):
        if self._log:
            self._log(f"{self.now:8.3f}", *words)

    def _stirred(self, name):
        """A node has taken a step, which is the only way to gain the lead."""
        if self.leads(name):
            self._claimants = {n: None for n in (*self._claimants, name) if self.leads(n)}
            self.require(len(self._claimants) == 1, f"{[*self._claimants]} lead at once")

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

    def _send(self, name, node, appeals):
        for appeal in appeals:
            self._transmit(appeal.sender, appeal.voter, self._answer, node, appeal)
        self._stirred(name)

    def _tick(self, name, node):
        if self.nodes.get(name) is node:
            self._send(name, node, node.tick(self._clock(name)))
            wait = min(node.wake_at - self._clock(name), self.timing.beat)
            self._at(self.now + max(wait, 1e-3), self._tick, name, node)

    def _answer(self, name, sender, appeal):
        if name in self.nodes:
            answer = self.nodes[name].answer(appeal, self._clock(name))
            self._transmit(name, appeal.sender, self._count, sender, appeal, answer)
            self._stirred(name)

    def _count(self, name, node, appeal, answer):
        # An answer comes back on its own call, so it cannot reach a later life of the sender.
        if self.nodes.get(name) is node:
            self._send(name, node, node.count(appeal, answer, self._clock(name)))
