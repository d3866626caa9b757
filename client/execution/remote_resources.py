"""The streams and groups that one executor has on workers."""

import threading
from collections.abc import Sequence

from ringleader.client.execution.connection import Connection
from ringleader.client.execution.operation import Generation, Operation
from ringleader.client.execution.remote_stream import RemoteStream
from ringleader.cluster.rpc import forking
from ringleader.cluster.rpc.handshake import random_id
from ringleader.core.errors import RingleaderError


class RemoteGroup:
    """A group that belongs to one executor and one list of members.

    No other executor can reach it, so two clients or threads never pair each other's tensors.
    """

    def __init__(self, streams: dict[Connection, RemoteStream], generation: Generation) -> None:
        self.id = random_id()
        self._broken = False
        self._generation = generation
        self._streams = streams
        for connection in streams:
            connection.on_lost.add(self._abort)
            if connection.lost:
                self._abort(connection.lost)

    @property
    def usable(self) -> bool:
        """False after a halt too, since a worker that drops a call leaves the group."""
        return not (self._broken or self._generation.error)

    def note_end(self, operation: Operation) -> None:
        """Give up the group after a failed call, which may have broken it."""
        if operation.error:
            self._broken = True

    def close(self) -> None:
        """Have each worker leave the group, after the calls that are queued."""
        for connection, stream in self._streams.items():
            connection.on_lost.discard(self._abort)
            stream.outbox.append(self.id)

    def _abort(self, error: RingleaderError) -> None:
        # The lost worker may be alive and simply never have got the op, so tell the others.
        self._broken = True
        for stream in self._streams.values():
            stream.abort_group(self.id, error)


class RemoteResources:
    """Borrows streams and makes groups as an executor first needs them."""

    # Each group holds sockets and shared memory on every member, so only the latest are kept.
    MAX_GROUPS = 16

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._streams: dict[Connection, RemoteStream] = {}
        self._groups: dict[tuple[Connection, ...], RemoteGroup] = {}

    def stream(self, connection: Connection) -> RemoteStream:
        """Return this executor's stream to a worker."""
        if stream := self._streams.get(connection):
            return stream
        with self._lock:
            if connection not in self._streams:
                self._streams = {s: stream for s, stream in self._streams.items() if not s.lost}
                self._streams[connection] = connection.borrow_stream()
            return self._streams[connection]

    def groups(
        self, group_tasks: Sequence[tuple[Connection, ...]], generation: Generation
    ) -> list[RemoteGroup]:
        """Return a group for each list. Hold the scheduler's lock until their ops are queued."""
        for key, group in list(self._groups.items()):
            if not group.usable:
                self._groups.pop(key).close()
        for members in group_tasks:
            if members not in self._groups:
                streams = {member: self.stream(member) for member in members}
                self._groups[members] = RemoteGroup(streams, generation)
            self._groups[members] = self._groups.pop(members)
        while len(self._groups) > max(self.MAX_GROUPS, len(group_tasks)):
            self._groups.pop(next(iter(self._groups))).close()
        return [self._groups[members] for members in group_tasks]

    def give_back(self) -> None:
        """Free everything, once the executor is gone and has no ops left. It takes no lock."""
        if not forking.is_child:
            for group in self._groups.values():
                group.close()
            for connection, stream in self._streams.items():
                connection.give_back(stream)
