"""The engine: runs every collective and message, over any mix of links.

Python works out a `Plan` once for each kind of call, with its compiled schedules. A lane then runs
calls of that kind at any length. Lanes are written in C, in `native/`, and again in `python/` for
installs without a compiler. The two put the same bytes on the wire, so one group may have both.
"""
