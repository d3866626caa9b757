from ringleader.proto import server_def_pb2 as _server_def_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("task", "incarnation", "cluster_id", "cluster", "cpu_count", "leader", "term", "transports", "holdups", "resident_bytes", "clients", "tensors", "tensor_bytes", "queued_ops", "vacancy", "filesystems")
    class HoldupsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class FilesystemsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    CPU_COUNT_FIELD_NUMBER: _ClassVar[int]
    LEADER_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    TRANSPORTS_FIELD_NUMBER: _ClassVar[int]
    HOLDUPS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUED_OPS_FIELD_NUMBER: _ClassVar[int]
    VACANCY_FIELD_NUMBER: _ClassVar[int]
    FILESYSTEMS_FIELD_NUMBER: _ClassVar[int]
    task: str
    incarnation: str
    cluster_id: str
    cluster: _server_def_pb2.ClusterDef
    cpu_count: int
    leader: str
    term: int
    transports: _containers.RepeatedScalarFieldContainer[str]
    holdups: _containers.ScalarMap[str, str]
    resident_bytes: int
    clients: int
    tensors: int
    tensor_bytes: int
    queued_ops: int
    vacancy: str
    filesystems: _containers.ScalarMap[str, str]
    def __init__(self, task: _Optional[str] = ..., incarnation: _Optional[str] = ..., cluster_id: _Optional[str] = ..., cluster: _Optional[_Union[_server_def_pb2.ClusterDef, _Mapping]] = ..., cpu_count: _Optional[int] = ..., leader: _Optional[str] = ..., term: _Optional[int] = ..., transports: _Optional[_Iterable[str]] = ..., holdups: _Optional[_Mapping[str, str]] = ..., resident_bytes: _Optional[int] = ..., clients: _Optional[int] = ..., tensors: _Optional[int] = ..., tensor_bytes: _Optional[int] = ..., queued_ops: _Optional[int] = ..., vacancy: _Optional[str] = ..., filesystems: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Appeal(_message.Message):
    __slots__ = ("kind", "term", "life")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PRE_VOTE: _ClassVar[Appeal.Kind]
        VOTE: _ClassVar[Appeal.Kind]
        HEARTBEAT: _ClassVar[Appeal.Kind]
        RESIGN: _ClassVar[Appeal.Kind]
    PRE_VOTE: Appeal.Kind
    VOTE: Appeal.Kind
    HEARTBEAT: Appeal.Kind
    RESIGN: Appeal.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    LIFE_FIELD_NUMBER: _ClassVar[int]
    kind: Appeal.Kind
    term: int
    life: int
    def __init__(self, kind: _Optional[_Union[Appeal.Kind, str]] = ..., term: _Optional[int] = ..., life: _Optional[int] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("granted", "term", "settled")
    GRANTED_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    granted: bool
    term: int
    settled: bool
    def __init__(self, granted: bool = ..., term: _Optional[int] = ..., settled: bool = ...) -> None: ...
