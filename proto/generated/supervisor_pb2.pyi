from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class RenewRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RenewReply(_message.Message):
    __slots__ = ("leader", "term", "retired")
    LEADER_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    RETIRED_FIELD_NUMBER: _ClassVar[int]
    leader: str
    term: int
    retired: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, leader: _Optional[str] = ..., term: _Optional[int] = ..., retired: _Optional[_Iterable[str]] = ...) -> None: ...

class EnterRequest(_message.Message):
    __slots__ = ("history", "epoch", "closed")
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    history: str
    epoch: int
    closed: bool
    def __init__(self, history: _Optional[str] = ..., epoch: _Optional[int] = ..., closed: bool = ...) -> None: ...

class EnterReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
