"""The sizes at which algorithms change. `python -m benchmarks switch-points` measures them.

Every rank of a group must use the same values, so they are part of the wire protocol.
"""

# Up to this many ranks, everyone talks to everyone. Beyond, only to log(p) others.
DIRECT_RANKS = 8

# While a rank receives no more than this, arrays travel in the header exchange with no second
# round. Over shared memory that round costs less, and lets a reader start before its writer ends.
INLINE_BYTES = 256 << 10
SHM_INLINE_BYTES = 32 << 10

# Pipelines move this much at a time: enough to hide a round's cost, and it stays in the cache.
SEGMENT_BYTES = 256 << 10
# A reduction over sockets takes longer segments, since each one ends in a wait for the peers.
SOCKET_SEGMENT_BYTES = 1 << 20

# Algorithms that need working space take this much of an array at a time.
WORKING_SPACE_BYTES = 8 << 20

# An all-to-all with blocks up to this size forwards them in log(p) rounds.
FORWARDED_BLOCK_BYTES = 4 << 10
