"""The real `LeaderState` and `MemberState` on top of the election, joined by simulated streams.

A stream keeps its order and loses nothing, but stalls under a cut and ends if either process dies.
Its leader gives up on it after `LIVENESS` without an answer to a ping. It reaches a task only if
its leader knows of the task's latest move. Unlisted tasks have a process, and no election.
"""

import collections
import dataclasses
import itertools

from ringleader.cluster.config.moves import Move
from ringleader.cluster.membership.leader import LeaderState
from ringleader.cluster.membership.leader_service import PAUSE_PER_TASK
from ringleader.cluster.membership.member import MemberState
from ringleader.cluster.membership.messages import LeaderMessage, MemberId, NoReport
from tests.simulation.elections import Simulation

LIVENESS = 2.0
# A voter that is no task and never fails, as a launcher is.
WITNESS = "witness"
_OPEN, _END = "open", "end"


@dataclasses.dataclass(eq=False)
class Process:
    member: MemberId
    state: MemberState
    stream: "Stream | None" = None
    reported: object = None
    leadership: "Leadership | None" = None
    # When a new stream, or a message, last made punctual members look late.
    disturbed_at: float = 0.0


@dataclasses.dataclass(eq=False)
class Leadership:
    leader: str
    term: int
    leader_state: LeaderState
    streams: dict = dataclasses.field(default_factory=dict)
    deciding: bool = False
    # Each task that it keeps dialling, with the move that it goes by.
    dialled: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class Stream:
    leadership: Leadership
    task: str
    pinged_at: float
    move: Move | None
    target: Process | None = None
    down: collections.deque = dataclasses.field(default_factory=collections.deque)
    up: collections.deque = dataclasses.field(default_factory=collections.deque)


class Cluster(Simulation):
    """`world` are the tasks that form groups. The rest only vote, unless the `witness` does."""

    liveness = LIVENESS

    def __init__(self, seed, size, world_size, witness=False, log=None):
        super().__init__(seed, size, log=log)
        self.world = tuple(self.names[:world_size])
        self.voters = [WITNESS] if witness else self.names
        self.processes = {}
        # While this is set, a task that restarts has a new address.
        self.moving = False
        self.moves = {}
        self.stopped_until = collections.defaultdict(float)
        self._ids = map(str, itertools.count())
        if witness:
            self.processes[WITNESS] = self._new_process(WITNESS)

    def start(self, name):
        if name in self.names:
            super().start(name)
        else:
            self.note(name, "starts")
            self.frozen_until[name] = 0.0
        others = [each for task, each in self.processes.items() if task in self.names]
        process = self.processes[name] = self._new_process(name)
        self.stopped_until[name] = 0.0
        if self.moving:
            # It hears of the job from a task that may be out of date.
            contact = self.rng.choice(others) if others else None
            process.state.learn(contact.state.moves if contact else self.moves)
            if name in self.names:
                self.moves[name] = Move(int(process.member.incarnation), process.member.incarnation)
                process.state.learn({name: self.moves[name]})
            if contact:
                self.gossip(process, contact)

    def gossip(self, source, target):
        target.state.learn(source.state.moves)
        self.publish(target)

    def announce(self, name):
        for leader, process in self.processes.items():
            is_up = self.now >= self.frozen_until.get(leader, 0)
            if process.leadership and is_up and self.can_ping(name, leader):
                process.leadership.leader_state.on_announce(name, name)
                self._decide_soon(process.leadership)

    def kill(self, name):
        super().kill(name)
        if process := self.processes.pop(name, None):
            self._step_down(process)
            for other in self.processes.values():
                stream = other.leadership and other.leadership.streams.get(name)
                if stream and stream.target is process:
                    self._send_up(stream, NoReport.PENDING)

    def freeze(self, name, seconds, answers_pings=False):
        super().freeze(name, seconds)
        if not answers_pings:
            self.stopped_until[name] = max(self.stopped_until[name], self.now + seconds)

    def can_ping(self, source, target):
        cut = (source, target) in self.cut or (target, source) in self.cut
        return not cut and self.now >= self.stopped_until[target]

    def publish(self, process):
        """Send the leader a report if anything has changed, as the `MemberService` does."""
        report = process.state.report()
        if process.stream and report != process.reported:
            self._send_up(process.stream, process.state.report(first=not process.reported))
            process.reported = report

    def on_release(self, member, membership):
        pass

    def on_send(self, task, message):
        pass

    def on_receive(self, process, message):
        pass

    def _new_process(self, name):
        member = MemberId(name, next(self._ids))
        return Process(
            member, MemberState(member, lambda membership: self.on_release(member, membership))
        )

    # The leader's side, as the `LeaderService` does it.

    def _check_leader(self, name):
        super()._check_leader(name)
        process, leads, term = (
            self.processes[name],
            self.is_elected(name),
            self.elections[name].term,
        )
        if process.leadership and not (leads and process.leadership.term == term):
            self._step_down(process)
        if leads and not process.leadership:
            self.note(name, "leads")
            worlds = [self.world, tuple(self.names[len(self.world) :])]
            process.leadership = Leadership(
                name, term, LeaderState(worlds, self.voters, self._ids.__next__)
            )
            self._match_streams(process.leadership)

    def _match_streams(self, leadership):
        state, dialled = leadership.leader_state, leadership.dialled
        for task, move in list(dialled.items()):
            if task not in state.reports or move != state.moves.get(task):
                del dialled[task]
                if stream := leadership.streams.pop(task, None):
                    self._send_down(stream, _END)
        for task in state.reports:
            if task not in dialled:
                dialled[task] = state.moves.get(task)
                self._dial(leadership.leader, leadership, task)

    def _step_down(self, process):
        leadership, process.leadership = process.leadership, None
        for stream in leadership.streams.values() if leadership else ():
            self._send_down(stream, _END)

    def _still_leads(self, leadership):
        return (
            process := self.processes.get(leadership.leader)
        ) and process.leadership is leadership

    def _is_open(self, stream):
        return (
            self._still_leads(stream.leadership)
            and stream.leadership.streams.get(stream.task) is stream
        )

    def _dial(self, name, leadership, task):
        is_wanted = task in leadership.dialled and task not in leadership.streams
        if is_wanted and self._still_leads(leadership):
            known = leadership.dialled[task], self.processes[name].state.moves.get(task)
            move = max(filter(None, known), default=None)
            stream = leadership.streams[task] = Stream(leadership, task, self.now, move)
            self._send_down(stream, _OPEN)
            is_refused = self.is_rejected(name, task)
            self._at(
                self.now + (self._delay() if is_refused else LIVENESS / 4), self._ping, name, stream
            )

    def _ping(self, name, stream):
        if not self._is_open(stream):
            return
        if self.can_ping(name, stream.task):
            stream.pinged_at = self.now
        if self.is_rejected(name, stream.task):
            self._on_upstream(stream, NoReport.DEAD)
        elif self.now - stream.pinged_at >= LIVENESS:
            self._on_upstream(stream, NoReport.UNREACHABLE)
        else:
            self._at(self.now + LIVENESS / 4, self._ping, name, stream)

    def _on_upstream(self, stream, message):
        leadership = stream.leadership
        if not self._is_open(stream):
            return
        if isinstance(message, NoReport):
            self._send_down(leadership.streams.pop(stream.task), _END)
            leadership.leader_state.on_disconnect(stream.task, message)
            self._at(
                self.now + self.timing.unit, self._dial, leadership.leader, leadership, stream.task
            )
        else:
            leadership.leader_state.on_report(stream.task, message)
            if message.moves:
                self._match_streams(leadership)
        self._decide_soon(leadership)

    def _decide_soon(self, leadership):
        if not leadership.deciding:
            leadership.deciding = True
            pause = 1e-3 + PAUSE_PER_TASK * len(self.names)
            self._at(self.now + pause, self._decide, leadership.leader, leadership)

    def _decide(self, name, leadership):
        leadership.deciding = False
        if self._still_leads(leadership):
            self._check_leader(name)
        if not self._still_leads(leadership):
            return
        if self.rejecting:
            self._drop_instead(leadership.leader_state)
        for task, message in leadership.leader_state.decide():
            if isinstance(message, LeaderMessage):
                self.on_send(task, message)
            self._send_down(leadership.streams[task], message)
        self._match_streams(leadership)

    def _drop_instead(self, state):
        """Keep to what is promised: no firewall rejects while most voters have forgotten a job."""
        reports = (state.reports[voter] for voter in self.voters)
        stored = [report.accepted for report in reports if not isinstance(report, NoReport)]
        remembered = collections.Counter(history for each in stored for history in each)
        if any(2 * count < len(self.voters) for count in remembered.values()):
            for task, report in state.reports.items():
                if report is NoReport.DEAD and task in self.processes:
                    state.on_disconnect(task, NoReport.UNREACHABLE)

    # A task's side, as the `MemberService` does it.

    def _receive(self, stream, message):
        process = self.processes.get(stream.task)
        if message is _OPEN and (process is None or stream.move != self.moves.get(stream.task)):
            self._send_up(stream, NoReport.DEAD)
        elif message is _OPEN:
            self._disconnect(process)
            stream.target, process.stream, process.reported = process, stream, None
            self.publish(process)
        elif process and self.serves(process, stream):
            if message is _END:
                self._disconnect(process)
            else:
                process.state.on_message(message)
                process.disturbed_at = self.now
                if isinstance(message, LeaderMessage):
                    self.on_receive(process, message)
                self.publish(process)

    def serves(self, process, stream):
        return process.stream is stream

    def _disconnect(self, process):
        if process.stream:
            self._send_up(process.stream, NoReport.PENDING)
        process.stream, process.disturbed_at = None, self.now
        process.state.on_disconnect()

    # The wire.

    def _send_down(self, stream, message):
        self._post(
            stream, stream.down, stream.leadership.leader, stream.task, self._receive, message
        )

    def _send_up(self, stream, message):
        self._post(
            stream, stream.up, stream.task, stream.leadership.leader, self._on_upstream, message
        )

    def _post(self, stream, queue, source, target, take, message):
        self.messages += 1
        queue.append(message)
        self._at(self.now + self._delay(), self._deliver, target, stream, queue, source, take)

    def _deliver(self, target, stream, queue, source, take):
        if (source, target) not in self.cut and self.rng.random() >= self.loss:
            take(stream, queue.popleft())
        elif self._is_open(stream) or self.rng.random() < 0.9:
            # Even a stream that its leader has given up may still get through, for a while.
            self._at(self.now + 0.2, self._deliver, target, stream, queue, source, take)
        else:
            queue.pop()
