"""What a worker lends to the kernels that reach beyond their inputs."""

import dataclasses
import threading
from collections.abc import Callable

from ringleader.collective.transport.transfer import TransferClient
from ringleader.core.errors import RingleaderError
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.groups import ClientGroups
from ringleader.runtime.memory import TensorStore
from ringleader.storage.files import Files


@dataclasses.dataclass
class KernelContext:
    """What a kernel may use, if its op `takes_context`."""

    # The client's name for this task.
    task: str
    groups: ClientGroups
    transfers: Callable[[str, Contacts], TransferClient]
    operation_timeout: float | None
    files: Files
    # The rest is set by the stream's runner.
    store: TensorStore = dataclasses.field(init=False)
    cores: threading.Semaphore | None = None
    # Returns why the op that is running should stop, if it should.
    interruption: Callable[[], RingleaderError | None] = lambda: None
