"""The real `Registrar` and `Standing` on top of the election, joined by simulated streams.

A stream keeps its order and loses nothing, but stalls under a cut and ends if either process dies.
Its leader gives up on it after `LIVENESS` without an answer to a ping.
"""

import collections
import dataclasses
import itertools

from ringleader.cluster.membership.records import Absence, Member
from ringleader.cluster.membership.registrar import Registrar
from ringleader.cluster.membership.standing import Standing
from tests.simulation.elections import Simulation

LIVENESS = 2.0
# A voter that is no task and never fails, as a launcher is.
WITNESS = "witness"
_OPEN, _END = "open", "end"


@dataclasses.dataclass(eq=False)
class Process:
    member: Member
    standing: Standing
    stream: "Stream | None" = None
    reported: object = None
    reign: "Reign | None" = None


@dataclasses.dataclass(eq=False)
class Reign:
    leader: str
    term: int
    registrar: Registrar
    streams: dict = dataclasses.field(default_factory=dict)
    deciding: bool = False


@dataclasses.dataclass(eq=False)
class Stream:
    reign: Reign
    task: str
    pinged_at: float
    target: Process | None = None
    down: collections.deque = dataclasses.field(default_factory=collections.deque)
    up: collections.deque = dataclasses.field(default_factory=collections.deque)


class Cluster(Simulation):
    """`team` are the tasks that form groups. The rest only vote, unless the `witness` does."""

    def __init__(self, seed, size, team_size, witness=False, log=None):
        super().__init__(seed, size, log=log)
        self.team = tuple(self.names[:team_size])
        self.voters = [WITNESS] if witness else self.names
        self.processes = {}
        self.stopped_until = collections.defaultdict(float)
        self._ids = map(str, itertools.count())
        if witness:
            self.processes[WITNESS] = self._new_process(WITNESS)

    def start(self, name):
        super().start(name)
        self.processes[name], self.stopped_until[name] = self._new_process(name), 0.0

    def kill(self, name):
        super().kill(name)
        if process := self.processes.pop(name, None):
            self._abdicate(process)
            for other in self.processes.values():
                stream = other.reign and other.reign.streams.get(name)
                if stream and stream.target is process:
                    self._send_up(stream, Absence.AWAITED)

    def freeze(self, name, seconds, answers_pings=False):
        super().freeze(name, seconds)
        if not answers_pings:
            self.stopped_until[name] = max(self.stopped_until[name], self.now + seconds)

    def can_ping(self, source, target):
        cut = (source, target) in self.cut or (target, source) in self.cut
        return not cut and self.now >= self.stopped_until[target]

    def publish(self, process):
        """Send the leader a report if anything has changed, as the `MemberService` does."""
        report = process.standing.report()
        if process.stream and report != process.reported:
            self._send_up(process.stream, process.standing.report(first=not process.reported))
            process.reported = report

    def on_leave(self, member, roster):
        pass

    def on_notice(self, task, notice):
        pass

    def on_heard(self, process, notice):
        pass

    def _new_process(self, name):
        member = Member(name, next(self._ids))
        return Process(member, Standing(member, lambda roster: self.on_leave(member, roster)))

    # The leader's side, as the `Convener` does it.

    def _stirred(self, name):
        super()._stirred(name)
        process, leads, term = self.processes[name], self.leads(name), self.nodes[name].term
        if process.reign and not (leads and process.reign.term == term):
            self._abdicate(process)
        if leads and not process.reign:
            self.note(name, "leads")
            teams = [self.team, tuple(self.names[len(self.team) :])]
            process.reign = Reign(name, term, Registrar(teams, self.voters, self._ids.__next__))
            for task in process.reign.registrar.sightings:
                self._dial(name, process.reign, task)

    def _abdicate(self, process):
        reign, process.reign = process.reign, None
        for stream in reign.streams.values() if reign else ():
            self._send_down(stream, _END)

    def _reigns(self, reign):
        return (process := self.processes.get(reign.leader)) and process.reign is reign

    def _is_open(self, stream):
        return self._reigns(stream.reign) and stream.reign.streams.get(stream.task) is stream

    def _dial(self, name, reign, task):
        if self._reigns(reign):
            stream = reign.streams[task] = Stream(reign, task, self.now)
            self._send_down(stream, _OPEN)
            self._at(self.now + LIVENESS / 4, self._ping, name, stream)

    def _ping(self, name, stream):
        if not self._is_open(stream):
            return
        if self.can_ping(name, stream.task):
            stream.pinged_at = self.now
        if self.now - stream.pinged_at >= LIVENESS:
            self._hear(stream, Absence.SILENT)
        else:
            self._at(self.now + LIVENESS / 4, self._ping, name, stream)

    def _hear(self, stream, news):
        reign = stream.reign
        if not self._is_open(stream):
            return
        if isinstance(news, Absence):
            self._send_down(reign.streams.pop(stream.task), _END)
            reign.registrar.lose(stream.task, news)
            self._at(self.now + self.timing.beat, self._dial, reign.leader, reign, stream.task)
        else:
            reign.registrar.hear(stream.task, news)
        if not reign.deciding:
            reign.deciding = True
            self._at(self.now + 1e-3, self._decide, reign.leader, reign)

    def _decide(self, name, reign):
        reign.deciding = False
        if self._reigns(reign):
            self._stirred(name)
        for task, notice in reign.registrar.decide() if self._reigns(reign) else ():
            self.on_notice(task, notice)
            self._send_down(reign.streams[task], notice)

    # A task's side, as the `MemberService` does it.

    def _obey(self, stream, message):
        process = self.processes.get(stream.task)
        if message is _OPEN and process is None:
            self._send_up(stream, Absence.GONE)
        elif message is _OPEN:
            self._hang_up(process)
            stream.target, process.stream, process.reported = process, stream, None
            self.publish(process)
        elif process and self.serves(process, stream):
            if message is _END:
                self._hang_up(process)
            else:
                process.standing.hear(message)
                self.on_heard(process, message)
                self.publish(process)

    def serves(self, process, stream):
        return process.stream is stream

    def _hang_up(self, process):
        if process.stream:
            self._send_up(process.stream, Absence.AWAITED)
            process.stream = None
            process.standing.hang_up()

    # The wire.

    def _send_down(self, stream, message):
        self._post(stream, stream.down, stream.reign.leader, stream.task, self._obey, message)

    def _send_up(self, stream, message):
        self._post(stream, stream.up, stream.task, stream.reign.leader, self._hear, message)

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
