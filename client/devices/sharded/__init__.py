"""Sharded arrays: one array, split along an axis over several devices.

`device.py` hands each op to its sharding rule, which is in `rules/`. A rule moves the inputs until
they are split to suit it, and then runs ordinary ops on each shard, or a kernel from
`runtime/ops/sharded/` on all of them together. `shards.py` has those three steps, and
`shardings.py` chooses the splits.
"""
