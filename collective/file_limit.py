"""Whether this process can open the sockets that one more group needs."""

import errno
import os
import resource

# For each neighbour: two control streams and a link, the same for messages, and one being agreed.
_FOR_EACH_NEIGHBOUR = 8
_SPARE = 16


def shortage(neighbours: int) -> str:
    """Describe the lack of file descriptors, if there is one."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        used = len(os.listdir("/dev/fd"))
    except OSError as error:
        used = limit if error.errno == errno.EMFILE else 0
    if limit == resource.RLIM_INFINITY or used + _SPARE + _FOR_EACH_NEIGHBOUR * neighbours <= limit:
        return ""
    return f"has {used} of the {limit} files open that `ulimit -n` allows"
