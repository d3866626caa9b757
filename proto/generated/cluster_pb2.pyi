from ringleader.proto import membership_pb2 as _membership_pb2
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

class AnnounceRequest(_message.Message):
    __slots__ = ("address",)
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...

class AnnounceReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TaskDescription(_message.Message):
    __slots__ = ("task", "incarnation", "cluster_id", "cluster", "cpu_count", "leader", "term", "transports", "wait_reasons", "resident_bytes", "clients", "tensors", "tensor_bytes", "queued_ops", "no_leader_reason", "filesystems", "blockers", "unlisted", "moves", "gpus")
    class WaitReasonsEntry(_message.Message):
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
    class UnlistedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _membership_pb2.Move
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_membership_pb2.Move, _Mapping]] = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    CPU_COUNT_FIELD_NUMBER: _ClassVar[int]
    LEADER_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    TRANSPORTS_FIELD_NUMBER: _ClassVar[int]
    WAIT_REASONS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUED_OPS_FIELD_NUMBER: _ClassVar[int]
    NO_LEADER_REASON_FIELD_NUMBER: _ClassVar[int]
    FILESYSTEMS_FIELD_NUMBER: _ClassVar[int]
    BLOCKERS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    task: str
    incarnation: str
    cluster_id: str
    cluster: _server_def_pb2.ClusterDef
    cpu_count: int
    leader: str
    term: int
    transports: _containers.RepeatedScalarFieldContainer[str]
    wait_reasons: _containers.ScalarMap[str, str]
    resident_bytes: int
    clients: int
    tensors: int
    tensor_bytes: int
    queued_ops: int
    no_leader_reason: str
    filesystems: _containers.ScalarMap[str, str]
    blockers: _containers.RepeatedScalarFieldContainer[str]
    unlisted: _containers.ScalarMap[str, str]
    moves: _containers.MessageMap[str, _membership_pb2.Move]
    gpus: _containers.RepeatedCompositeFieldContainer[Gpu]
    def __init__(self, task: _Optional[str] = ..., incarnation: _Optional[str] = ..., cluster_id: _Optional[str] = ..., cluster: _Optional[_Union[_server_def_pb2.ClusterDef, _Mapping]] = ..., cpu_count: _Optional[int] = ..., leader: _Optional[str] = ..., term: _Optional[int] = ..., transports: _Optional[_Iterable[str]] = ..., wait_reasons: _Optional[_Mapping[str, str]] = ..., resident_bytes: _Optional[int] = ..., clients: _Optional[int] = ..., tensors: _Optional[int] = ..., tensor_bytes: _Optional[int] = ..., queued_ops: _Optional[int] = ..., no_leader_reason: _Optional[str] = ..., filesystems: _Optional[_Mapping[str, str]] = ..., blockers: _Optional[_Iterable[str]] = ..., unlisted: _Optional[_Mapping[str, str]] = ..., moves: _Optional[_Mapping[str, _membership_pb2.Move]] = ..., gpus: _Optional[_Iterable[_Union[Gpu, _Mapping]]] = ...) -> None: ...

class Gpu(_message.Message):
    __slots__ = ("model", "tensor_bytes", "limit_bytes", "fault")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    model: str
    tensor_bytes: int
    limit_bytes: int
    fault: str
    def __init__(self, model: _Optional[str] = ..., tensor_bytes: _Optional[int] = ..., limit_bytes: _Optional[int] = ..., fault: _Optional[str] = ...) -> None: ...

class VoteRequest(_message.Message):
    __slots__ = ("kind", "term", "incarnation", "in_committee")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PRE_VOTE: _ClassVar[VoteRequest.Kind]
        VOTE: _ClassVar[VoteRequest.Kind]
        HEARTBEAT: _ClassVar[VoteRequest.Kind]
        RESIGN: _ClassVar[VoteRequest.Kind]
    PRE_VOTE: VoteRequest.Kind
    VOTE: VoteRequest.Kind
    HEARTBEAT: VoteRequest.Kind
    RESIGN: VoteRequest.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    IN_COMMITTEE_FIELD_NUMBER: _ClassVar[int]
    kind: VoteRequest.Kind
    term: int
    incarnation: int
    in_committee: bool
    def __init__(self, kind: _Optional[_Union[VoteRequest.Kind, str]] = ..., term: _Optional[int] = ..., incarnation: _Optional[int] = ..., in_committee: bool = ...) -> None: ...

class VoteReply(_message.Message):
    __slots__ = ("granted", "term", "recovered", "bound_for")
    GRANTED_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    RECOVERED_FIELD_NUMBER: _ClassVar[int]
    BOUND_FOR_FIELD_NUMBER: _ClassVar[int]
    granted: bool
    term: int
    recovered: bool
    bound_for: float
    def __init__(self, granted: bool = ..., term: _Optional[int] = ..., recovered: bool = ..., bound_for: _Optional[float] = ...) -> None: ...
