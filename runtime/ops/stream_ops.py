"""The ops that a client adds to a stream by itself."""

from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.ops import define
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.kernel_context import KernelContext


def _copy(
    context: KernelContext, *, task: str, connection: str, handle: int, contacts: Contacts = ()
) -> list[Array]:
    transfers = context.transfers(task, contacts)
    return [transfers.download(connection, handle, Deadline(context.operation_timeout))]


# Brings an input from another worker.
copy = define("copy", _copy, lambda x: x, stateful=True, takes_context=True)
# Waiting for it shows that the worker has done the releases that were queued before it.
nothing = define(
    "nothing", lambda context: [], list, stateful=True, takes_context=True, many_outputs=True
)
