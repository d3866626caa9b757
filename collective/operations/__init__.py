"""The collectives: each checks a user's arguments, and turns them into parts for the engine.

An error here is shared with the other ranks, and the group stays usable.
"""
