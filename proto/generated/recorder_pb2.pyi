from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InspectRequest(_message.Message):
    __slots__ = ("history",)
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    history: bool
    def __init__(self, history: bool = ...) -> None: ...

class Activity(_message.Message):
    __slots__ = ("now", "host", "ranks", "history", "site", "running")
    NOW_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    now: float
    host: str
    ranks: _containers.RepeatedCompositeFieldContainer[RankStatus]
    history: _containers.RepeatedCompositeFieldContainer[Call]
    site: str
    running: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, now: _Optional[float] = ..., host: _Optional[str] = ..., ranks: _Optional[_Iterable[_Union[RankStatus, _Mapping]]] = ..., history: _Optional[_Iterable[_Union[Call, _Mapping]]] = ..., site: _Optional[str] = ..., running: _Optional[_Iterable[str]] = ...) -> None: ...

class RankStatus(_message.Message):
    __slots__ = ("group", "label", "rank", "tasks", "transports", "failure", "pending", "latest", "epoch")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    TRANSPORTS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    group: str
    label: str
    rank: int
    tasks: _containers.RepeatedScalarFieldContainer[str]
    transports: _containers.RepeatedScalarFieldContainer[str]
    failure: str
    pending: _containers.RepeatedCompositeFieldContainer[Call]
    latest: Call
    epoch: int
    def __init__(self, group: _Optional[str] = ..., label: _Optional[str] = ..., rank: _Optional[int] = ..., tasks: _Optional[_Iterable[str]] = ..., transports: _Optional[_Iterable[str]] = ..., failure: _Optional[str] = ..., pending: _Optional[_Iterable[_Union[Call, _Mapping]]] = ..., latest: _Optional[_Union[Call, _Mapping]] = ..., epoch: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("label", "number", "signature", "began", "ended", "error", "waiting_for", "site", "bytes")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BEGAN_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    label: str
    number: int
    signature: str
    began: float
    ended: float
    error: str
    waiting_for: _containers.RepeatedScalarFieldContainer[int]
    site: str
    bytes: int
    def __init__(self, label: _Optional[str] = ..., number: _Optional[int] = ..., signature: _Optional[str] = ..., began: _Optional[float] = ..., ended: _Optional[float] = ..., error: _Optional[str] = ..., waiting_for: _Optional[_Iterable[int]] = ..., site: _Optional[str] = ..., bytes: _Optional[int] = ...) -> None: ...
