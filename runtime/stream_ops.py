"""The ops that a client adds to a stream by itself."""

from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.ops import define
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.scope import Scope


def _copy(
    scope: Scope, *, task: str, session: str, handle: int, contacts: Contacts = ()
) -> list[Array]:
    transfers = scope.transfers(task, contacts)
    return [transfers.download(session, handle, Deadline(scope.operation_timeout))]


# Brings an input from another worker.
copy = define("copy", _copy, lambda x: x, stateful=True, scoped=True)
# Carries off the releases that are queued ahead of it.
nothing = define("nothing", lambda scope: [], list, stateful=True, scoped=True, many_outputs=True)
