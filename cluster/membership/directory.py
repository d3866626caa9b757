"""Where each task of the cluster is: as listed, unless it has moved or was never listed."""

from ringleader.cluster.config.address import Address
from ringleader.cluster.config.spec import ClusterSpec
from ringleader.cluster.membership.leader import LeaderState
from ringleader.cluster.membership.member import MemberState
from ringleader.cluster.membership.messages import Membership
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity


class Directory:
    """One task's view. It is known by `address`, and listens on `interface`."""

    def __init__(
        self,
        me: Identity,
        address: Address,
        interface: str,
        listed: ClusterSpec,
        member: MemberState,
    ) -> None:
        # While this task leads, it hears of addresses before it tells them to itself.
        self.leader: LeaderState | None = None
        self._me, self._address, self._listed, self._member = me, address, listed, member
        self._interface = "127.0.0.1" if interface in ("::", "0.0.0.0") else interface
        self._listed_tasks = set(listed.tasks)

    def is_listed(self, task: str) -> bool:
        """Whether a task is in the ServerDef that the job started with."""
        return task in self._listed_tasks

    def peer(self, task: str, incarnation: str = "") -> channels.Peer:
        """Return where a task of the cluster is, and who it must be."""
        who = Identity(self._me.cluster_id, task, incarnation)
        if task == self._me.task:
            # Our own name may be a Service's, which need not lead back here.
            own = Address(self._interface, self._address.port)
            return channels.Peer(str(own), who, certified_host=self._address.host)
        return channels.Peer(self._address_of(task), who)

    def peers(self, membership: Membership) -> list[channels.Peer]:
        """Return where each member of a group is."""
        unlisted = dict(membership.unlisted)
        return [
            channels.Peer(unlisted[task], Identity(self._me.cluster_id, task, incarnation))
            if task in unlisted
            else self.peer(task, incarnation)
            for task, incarnation in membership.members
        ]

    def unlisted(self) -> dict[str, str]:
        """Return the address of each unlisted task that this one knows, itself included."""
        known = self._member.unlisted() | (self.leader.unlisted if self.leader else {})
        if not self.is_listed(self._me.task):
            known[self._me.task] = str(self._address)
        return known

    def _address_of(self, task: str) -> str:
        if not self.is_listed(task):
            return self.unlisted().get(task) or self._listed.address(task)
        sources = self._member.moves, self.leader.moves if self.leader else {}
        known = [moves[task] for moves in sources if task in moves]
        return max(known).address if known else self._listed.address(task)
