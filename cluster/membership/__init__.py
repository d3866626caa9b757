"""Who is in each group: the protocol behind `init` and `regroup`.

A *membership* is one group's agreed member list, like a view in Viewstamped Replication. `init`
starts a *history*, and each `regroup` adds a membership with a higher epoch. A task keeps a *slot*
in the history until it closes its group. The leader has a stream open to every task. `leader` and
`member` are the pure state machines at its two ends, and each has a gRPC service beside it.

One regroup, after C has died in a group of A, B and C:

1. On A and B, `Participant.form` calls `ControlPlane.join`, which calls `MemberService.request`.
   The slot leaves its group, and a `MemberReport` tells the leader that it requests the next.
2. The leader's stream to C ends and its redial is refused, so C is dead. If C had stopped
   answering pings it would be evicted. If it were only slow the leader would wait, unless with
   `evict=True` a majority of the other members had *timed out*.
3. `LeaderState.decide` gets the members A and B from `MembershipChange`, and sends PROPOSE.
4. Each task stores the proposal and reports its id. A and B also reserve their slots for it.
5. Once A, B and a majority of the voters have accepted, the leader sends COMMIT. If a member
   drops out first, it sends ABORT and goes back to 3.
6. `join` returns the membership, and A and B connect to each other as the new group.

When C restarts, its `init` is a *join request*. The leader sends JOIN_REQUESTED, which makes
`should_regroup` true, and the next regroup includes C.

An epoch has one membership and at most one successor, and two groups never run side by side:

1. A task obeys only its newest stream, and drops a reservation when its stream ends. So once a
   leader has a task's report, no earlier leader can change that task.
2. A new leader knows only what tasks report. It waits for enough voters that remember the history
   to overlap every majority, so it sees any committed membership, and picks a later epoch. Tasks
   have no disk, so a restarted voter remembers nothing until such a leader tells it.
3. A new membership shares a member with each earlier one that may be running. That member has
   left the old group, which cannot finish another call without it.

None of this needs the leader to be the only one, so a leader-elect may form groups.

If most voters have restarted, a leader goes on only when every task has either reported or refuses
connections. A membership that it then misses is known to no living, listed task, unless a firewall
does the refusing. To allow for that, it would have to wait for ever for a task that is dead.

An *unlisted* task is one that came by RINGLEADER_JOIN. It is a member like any other, except that
it neither votes nor leads, and that no leader heeds the memberships that it stores. The leader
learns of it from its `announcer`, or from a membership, which carries its address. Every group has
a listed member, so none runs on while all the listed tasks are in `init`. Only if a launcher has
retired them all, so that none will come again, may the unlisted tasks go on alone.

A *move* is a listed task's new address, which `restarts` makes. Its old process may still be alive,
and vote. So the leader counts a task only once it knows of every move: by rule 2, every majority
with the old process then includes a voter that knows better.
"""
