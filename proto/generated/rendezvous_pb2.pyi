from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class RendezvousRequest(_message.Message):
    __slots__ = ("rank", "size", "host_id", "port")
    RANK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    rank: int
    size: int
    host_id: str
    port: int
    def __init__(self, rank: _Optional[int] = ..., size: _Optional[int] = ..., host_id: _Optional[str] = ..., port: _Optional[int] = ...) -> None: ...

class RendezvousReply(_message.Message):
    __slots__ = ("missing", "addresses", "cluster_id")
    MISSING_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    missing: _containers.RepeatedScalarFieldContainer[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    cluster_id: str
    def __init__(self, missing: _Optional[_Iterable[int]] = ..., addresses: _Optional[_Iterable[str]] = ..., cluster_id: _Optional[str] = ...) -> None: ...
