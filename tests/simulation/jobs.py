"""An elastic job on a simulated cluster, and the invariants that its groups must keep.

Each rank does what the elastic example does. A group starts when all its members have entered it,
and breaks for a member that sees another leave, die, stay unreachable or hang.
"""

import collections
import dataclasses
import itertools
import math

from ringleader.cluster.membership.member import Slot
from ringleader.cluster.membership.member_service import GRACE_SECONDS
from ringleader.cluster.membership.messages import LeaderAction
from tests.simulation.elections import TIMING
from tests.simulation.streams import LIVENESS, Cluster

_STEP = 0.15
_TIMEOUT = 1.0
_MAX_UNLISTED = 3
# How long an unlisted task waits in `regroup` once no listed task is in its history.
_ORPHAN_SECONDS = 5.0


@dataclasses.dataclass(eq=False)
class Rank:
    slot: Slot = dataclasses.field(default_factory=Slot)
    # Whether `init` has returned, and whether the present group has started.
    initialised: bool = False
    running: bool = False
    requested_at: float = 0.0
    # Until then its program does nothing, though its event loop runs.
    hung_until: float = 0.0
    silent_since: dict = dataclasses.field(default_factory=dict)
    suspected: set = dataclasses.field(default_factory=set)


class Job(Cluster):
    def __init__(self, *arguments, **options):
        self.ranks = {}
        self.min_size = 1
        # While this is set, ranks now and then time out, regroup unasked, or close and start again.
        self.restless = False
        # While this is set, a fault may strike in the middle of a proposal.
        self.stormy = False
        # While these are set, unlisted tasks come and go, and ranks hang and are evicted.
        self.growing = self.evicting = False
        self.committed = collections.defaultdict(dict)
        self._holders, self._entered, self._left = (collections.defaultdict(set) for _ in range(3))
        self._started, self._latest = [], []
        self._troubled = set()
        # The members that have ever timed out, by history.
        self._timed_out = collections.defaultdict(set)
        self._unlisted_names = (f"u{number}" for number in itertools.count())
        super().__init__(*arguments, **options)

    @property
    def unlisted(self):
        listed = set(self.names)
        return [name for name in self.ranks if name not in listed]

    @property
    def remembers_unlisted(self):
        leaderships = (process.leadership for process in self.processes.values())
        return any(each.leader_state.unlisted for each in leaderships if each)

    @property
    def is_whole(self):
        """Whether every rank is running in one group."""
        return self.is_one_group([*self.world, *self.unlisted])

    def is_one_group(self, names):
        ranks = [self.ranks.get(name) for name in names]
        if not all(rank and rank.running for rank in ranks):
            return False
        if len(ranks[0].slot.current.members) != len(ranks):
            return False
        return len({rank.slot.current.id for rank in ranks}) == 1 and not any(
            self._is_out(member, ranks[0].slot.current) for member in ranks[0].slot.current.members
        )

    def start(self, name):
        if name not in self.names:
            self.kill(name)
            name = next(self._unlisted_names)
        super().start(name)
        self._note_trouble()
        if name in self.world or name not in self.names:
            rank = self.ranks[name] = Rank()
            self._request(name, rank)
            self._at(self.now + _STEP, self._step, name, rank)

    def kill(self, name):
        super().kill(name)
        self.ranks.pop(name, None)
        # No process has a disk, so forget a membership that no living, listed one holds.
        unlisted = self.unlisted
        listed = [process for task, process in self.processes.items() if task not in unlisted]
        for history, memberships in self.committed.items():
            held = (process.state.histories.get(history) for process in listed)
            remembered = max((its_own[-1].epoch for its_own in held if its_own), default=-1)
            for epoch in [epoch for epoch in memberships if epoch > remembered]:
                del memberships[epoch]

    def freeze(self, name, seconds, answers_pings=False):
        super().freeze(name, seconds, answers_pings)
        self._note_trouble()

    def hang(self, name, seconds):
        if name in self.ranks:
            self.note(name, f"hangs for {seconds:.2f} s")
            self.ranks[name].hung_until = self.now + seconds

    def partition(self, pairs):
        super().partition(pairs)
        self._note_trouble()

    def misbehave(self, *_):
        """Inject one fault, aimed more often than not at the leader or the latest group."""
        rng, name = self.rng, self.rng.choice(self.names + self.elected() + self._latest)
        if self.growing and rng.random() < 0.4:
            is_full = len(self.unlisted) >= _MAX_UNLISTED
            self.kill(rng.choice(self.unlisted)) if is_full else self.start("")
        if self.evicting and rng.random() < 0.3:
            self.hang(name, rng.uniform(0, 6 * _TIMEOUT))
            return
        match rng.randrange(9):
            case 0:
                self.freeze(name, rng.uniform(0, 3 * LIVENESS), answers_pings=rng.random() < 0.6)
            case 1:
                self.start(name)
            case 2:
                self.heal()
            case 3 | 4:
                self._isolate({name})
            case 5:
                self._isolate(set(self._latest))
            case 6:
                # What the latest group knows is now half forgotten and half out of reach.
                split = rng.randint(0, len(self._latest))
                for other in self._latest[split:]:
                    self.start(other)
                self._isolate(set(self._latest[:split]))
            case _:
                super().misbehave()

    def _isolate(self, side):
        pairs = itertools.permutations(self.names + self.unlisted, 2)
        self.partition({(a, b) for a, b in pairs if (a in side) != (b in side)})

    # The invariants.

    def on_send(self, task, message):
        kind, membership, _ = message
        if kind is LeaderAction.PROPOSE and self.stormy and self.rng.random() < 0.06:
            self._at(self.now + self._delay() + self._delay(), self.misbehave, None)
        if kind is not LeaderAction.COMMIT:
            return
        epochs = self.committed[membership.history]
        if membership.epoch in epochs:
            self.require(
                epochs[membership.epoch] == membership,
                f"epoch {membership.epoch} has two memberships",
            )
            return
        self.note(
            f"epoch {membership.epoch} of {membership.history}:",
            *(m.task for m in membership.members),
        )
        holders = self._holders[membership.id].intersection(self.voters)
        self.require(2 * len(holders) > len(self.voters), "a minority formed a group")
        is_listed = [member.task in self.names for member in membership.members]
        self.require(any(is_listed), "a group has only unlisted tasks")
        self.require(is_listed == sorted(is_listed, reverse=True), "an unlisted task ranks first")
        self.require(membership.epoch or all(is_listed), "an unlisted task started a job")
        epochs[membership.epoch] = membership
        self._latest = [member.task for member in membership.members]
        chain = [epochs[epoch] for epoch in sorted(epochs)]
        place = chain.index(membership)
        for earlier, later in itertools.pairwise(chain[max(place - 1, 0) : place + 2]):
            self._check_change(earlier, later)

    def _check_change(self, earlier, later):
        left_out = [
            m for m in earlier.members if m not in later.members and self._has_slot(m, later)
        ]
        self.require(
            set(earlier.members) & set(later.members) or not left_out,
            f"epoch {later.epoch} does not descend from epoch {earlier.epoch}, so it is a second "
            "successor of an earlier one",
        )
        timed_out = self._timed_out[later.history]
        for member in (each for each in left_out if each not in self._troubled):
            patient = [
                other
                for other in earlier.members
                if other not in {member, *timed_out, *self._troubled}
                and self._has_slot(other, later)
            ]
            self.require(
                len(timed_out - {member}) > len(patient),
                f"{member.task} was only slow, and was evicted",
            )

    def _check_start(self, membership):
        for other in self._started:
            whole = other != membership and not any(self._is_out(m, other) for m in other.members)
            self.require(not whole, f"epochs {other.epoch} and {membership.epoch} run side by side")
        self._started = [membership]

    def on_receive(self, process, message):
        self._holders[message.membership.id].add(process.member.task)

    def on_release(self, member, membership):
        self._left[membership.id].add(member)

    def _is_alive(self, member):
        return (process := self.processes.get(member.task)) and process.member == member

    def _is_out(self, member, membership):
        return member in self._left[membership.id] or not self._is_alive(member)

    def _has_slot(self, member, membership):
        return self._is_alive(member) and self.ranks[member.task].slot.history == membership.history

    def _note_trouble(self):
        for name, process in self.processes.items():
            if self.cut or self.now < self.stopped_until[name]:
                self._troubled.add(process.member)

    # A rank's program.

    def _request(self, name, rank):
        rank.running, rank.silent_since, rank.requested_at = False, {}, self.now
        self.processes[name].state.request(rank.slot, self.min_size if rank.initialised else 0)
        self.publish(self.processes[name])

    def _step(self, name, rank):
        if self.ranks.get(name) is not rank:
            return
        # A step looks at every member, so large groups take fewer.
        pause = _STEP * self.rng.uniform(0.5, 1.5) * self.timing.unit / TIMING.unit
        self._at(self.now + pause, self._step, name, rank)
        process, membership = self.processes[name], rank.slot.current
        if rank.slot.requesting:
            self._wait(name, rank)
        if self.ranks.get(name) is not rank or self.now < rank.hung_until:
            return
        if rank.suspected:
            rank.suspected = {task for task in rank.suspected if not self.can_ping(name, task)}
            process.state.unreachable = set(rank.suspected)
            self.publish(process)
        if self.restless and self.rng.random() < 0.02:
            self._interrupt(name, rank)
        elif membership:
            self._take_part(name, rank, membership)
        elif not rank.slot.requesting:
            self._request(name, rank)

    def _wait(self, name, rank):
        """Do what the event loop does during `init` and `regroup`."""
        process, history = self.processes[name], rank.slot.history
        other = self.moving and self.processes.get(self.rng.choice(self.names))
        if other and self.can_ping(name, other.member.task):
            self.gossip(other, process)
            self.gossip(process, other)
        # The first task is impatient, which must not be enough.
        patience = 0 if name == self.names[0] else _TIMEOUT
        due = max(rank.requested_at + patience, process.disturbed_at + GRACE_SECONDS)
        if self.evicting and history and self.now > due:
            self._timed_out[history].add(process.member)
            process.state.time_out(rank.slot)
            self.publish(process)
        if name not in self.names:
            self.announce(name)
            histories = {self.ranks[task].slot.history for task in self.world if task in self.ranks}
            if history not in {"", *histories} and self.now > rank.requested_at + _ORPHAN_SECONDS:
                self.kill(name)

    def _take_part(self, name, rank, membership):
        entered = self._entered[membership.id]
        entered.add(name)
        if not rank.running and len(entered) == len(membership.members):
            rank.running = rank.initialised = True
            if not any(self._is_out(member, membership) for member in membership.members):
                self._check_start(membership)
        broken = rank.running and rank.slot.has_join_requests
        for member in membership.members:
            if self.evicting and (other := self.ranks.get(member.task)):
                broken = broken or other.hung_until > self.now + _TIMEOUT
            if self.can_ping(name, member.task):
                rank.silent_since.pop(member.task, None)
                broken = broken or self._is_out(member, membership)
            elif self.now - rank.silent_since.setdefault(member.task, self.now) > LIVENESS:
                rank.suspected.add(member.task)
                broken = True
        if broken:
            self._request(name, rank)

    def _interrupt(self, name, rank):
        state = self.processes[name].state
        if self.rng.random() < 0.2:
            self.note(name, "closes its group and calls init")
            self._troubled.add(self.processes[name].member)
            state.leave(rank.slot)
            rank.slot, rank.initialised = Slot(), False
            self._request(name, rank)
        elif rank.initialised:
            self.note(name, "gives up, and will call regroup")
            rank.running = False
            state.withdraw(rank.slot)
            self.publish(self.processes[name])


def storm(seed, log=None):
    """Run one seed: faults, then healing. Return the job."""
    size, world_size = [(3, 3), (5, 5), (4, 4), (5, 2), (2, 2), (3, 3), (7, 5), (5, 3)][seed % 8]
    job = Job(seed, size, world_size, witness=seed % 5 == 4, log=log)
    job.min_size, job.restless = job.rng.randint(1, (world_size + 1) // 2), seed % 3 == 0
    job.stormy, job.growing, job.evicting = True, seed % 7 in (1, 2, 3), seed % 7 in (3, 4, 5)
    job.rejecting = seed % 11 < 4
    job.heal()
    job.moving = size == world_size and seed % 7 in (2, 5, 6)
    for _ in range(20):
        job.run(job.rng.choice([0.02, 0.1, 0.5, 1.5, 3, 4.5]))
        job.misbehave()
    job.restless = job.stormy = False
    job.run(3)
    job.heal()
    job.run(max(0, max(job.frozen_until.values()) - job.now))
    _settle(job, lambda: job.is_whole, "no group of every rank 15 s after healing")
    if job.evicting and world_size > 2:
        job.hang(hung := job.rng.choice([*job.ranks]), math.inf)
        others = [name for name in job.ranks if name != hung]
        _settle(job, lambda: job.is_one_group(others), "a rank that hangs is still waited for")
        job.hang(hung, 0)
        _settle(job, lambda: job.is_whole, "an evicted rank is not let in again")
    for name in job.unlisted:
        job.kill(name)
    _settle(job, lambda: job.is_whole and not job.remembers_unlisted, "a dead task is remembered")
    return job


def _settle(job, condition, claim):
    deadline = job.now + 15
    while not condition():
        job.require(job.now < deadline, claim)
        job.run(1)
