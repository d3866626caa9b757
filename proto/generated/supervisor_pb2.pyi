from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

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
    __slots__ = ("history", "epoch", "closed", "has_job_failed", "is_unfinished")
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    HAS_JOB_FAILED_FIELD_NUMBER: _ClassVar[int]
    IS_UNFINISHED_FIELD_NUMBER: _ClassVar[int]
    history: str
    epoch: int
    closed: bool
    has_job_failed: bool
    is_unfinished: bool
    def __init__(self, history: _Optional[str] = ..., epoch: _Optional[int] = ..., closed: bool = ..., has_job_failed: bool = ..., is_unfinished: bool = ...) -> None: ...

class EnterReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GiveUpRequest(_message.Message):
    __slots__ = ("epoch", "tasks")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    tasks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, epoch: _Optional[int] = ..., tasks: _Optional[_Iterable[str]] = ...) -> None: ...

class GiveUpReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class HostReport(_message.Message):
    __slots__ = ("incarnation", "processes", "status")
    class RankProcess(_message.Message):
        __slots__ = ("rank", "status", "history", "epoch", "closed", "has_job_failed", "is_lost", "given_up")
        RANK_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        HISTORY_FIELD_NUMBER: _ClassVar[int]
        EPOCH_FIELD_NUMBER: _ClassVar[int]
        CLOSED_FIELD_NUMBER: _ClassVar[int]
        HAS_JOB_FAILED_FIELD_NUMBER: _ClassVar[int]
        IS_LOST_FIELD_NUMBER: _ClassVar[int]
        GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
        rank: int
        status: int
        history: str
        epoch: int
        closed: bool
        has_job_failed: bool
        is_lost: bool
        given_up: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, rank: _Optional[int] = ..., status: _Optional[int] = ..., history: _Optional[str] = ..., epoch: _Optional[int] = ..., closed: bool = ..., has_job_failed: bool = ..., is_lost: bool = ..., given_up: _Optional[_Iterable[str]] = ...) -> None: ...
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    incarnation: str
    processes: _containers.RepeatedCompositeFieldContainer[HostReport.RankProcess]
    status: int
    def __init__(self, incarnation: _Optional[str] = ..., processes: _Optional[_Iterable[_Union[HostReport.RankProcess, _Mapping]]] = ..., status: _Optional[int] = ...) -> None: ...
