"""Who is in each group: the rules behind `init` and `regroup`.

A *roster* lists one group's members. The first, from `init`, founds a *lineage*, and each
`regroup` adds the next epoch to it. A task's place in a lineage is a *seat*.

The leader keeps a stream open to every task. Tasks send `Report`s up it, and the leader sends
`Notice`s down: it offers a roster to everyone, and commits it once all its members and a majority
of the voters hold it. The leader remembers nothing else, so a new one rebuilds it all from the
first reports. `standing`, `registrar` and `succession` are pure, and `attendant` and `convener`
put them on the network.

An epoch has one roster and at most one successor, and two groups never run side by side:

1. A task obeys only its newest stream, and an offer lapses with the stream that brought it. Once
   a leader has a task's report, no earlier leader can change that task behind its back.
2. A leader waits for enough voters that remember the lineage to meet every majority, so it sees
   any roster that was committed, and picks a later epoch. Tasks have no disk, so a restarted
   voter remembers nothing until a leader that has seen enough tells it.
3. A new roster includes a member of each earlier one that may be running. That member has left
   the old group, which cannot finish another call without it.

If most voters have lost their memory, a leader goes on only when every task has either reported
or is certainly dead. Whatever it then fails to see, no living process has seen.
"""
