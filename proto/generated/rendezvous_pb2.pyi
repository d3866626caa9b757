from ringleader.proto import membership_pb2 as _membership_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RendezvousRequest(_message.Message):
    __slots__ = ("rank", "size", "host_id", "port", "job")
    RANK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    HOST_ID_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    rank: int
    size: int
    host_id: str
    port: int
    job: RendezvousReply
    def __init__(self, rank: _Optional[int] = ..., size: _Optional[int] = ..., host_id: _Optional[str] = ..., port: _Optional[int] = ..., job: _Optional[_Union[RendezvousReply, _Mapping]] = ...) -> None: ...

class RendezvousReply(_message.Message):
    __slots__ = ("missing", "addresses", "cluster_id", "moves")
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _membership_pb2.Move
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_membership_pb2.Move, _Mapping]] = ...) -> None: ...
    MISSING_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    missing: _containers.RepeatedScalarFieldContainer[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    cluster_id: str
    moves: _containers.MessageMap[str, _membership_pb2.Move]
    def __init__(self, missing: _Optional[_Iterable[int]] = ..., addresses: _Optional[_Iterable[str]] = ..., cluster_id: _Optional[str] = ..., moves: _Optional[_Mapping[str, _membership_pb2.Move]] = ...) -> None: ...
