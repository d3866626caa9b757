"""The engine moves the bytes of every collective and message, over any mix of links.

A *lane* is a set of links, one to each peer, and the queue of *requests* that use them. Lanes are
written in C, in `native/`, and again in `python/` for installs without a compiler. The two put the
same bytes on the wire, so one group may have both. `lanes.py` is their interface.

This is how `group.all_reduce(x)` reaches the socket, with the files in `native/`:

1. `collectives.c` finds the call's *plan* (`plan.py`), which Python makes once for each kind of
   call and dtype, and submits a request.
2. `lane_call` (`lane.c`) queues it, and `lane_wait` (`wait.c`) calls `lane_advance` until it ends.
   Each pass runs `advance` in `call.c`, which goes through the next two stages.
3. `exchange.c` sends every rank a *frame* (`header.py`) that describes the call, and `check.c`
   compares them. A small `x` travels in the frame, and `call.c` reduces it on arrival.
4. For a large `x`, `interpreter.c` runs the plan's *schedule* (`schedule.py`): the sends, receives
   and reductions that an algorithm laid out for this rank.
5. Both queue their bytes in `link.c`, which writes them to a socket or to shared memory (`ring.h`).
   Ranks that are all on one host may use a *board* instead (`board.h`).

The engine sees only host memory. For arrays on a GPU it polls the request's `Staging` (`plan.py`).
"""
