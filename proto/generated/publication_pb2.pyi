from ringleader.proto import core_pb2 as _core_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Publication(_message.Message):
    __slots__ = ("name", "id", "parts", "layout", "is_variable")
    class Part(_message.Message):
        __slots__ = ("cluster_id", "task", "device", "spec")
        CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
        TASK_FIELD_NUMBER: _ClassVar[int]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        SPEC_FIELD_NUMBER: _ClassVar[int]
        cluster_id: str
        task: str
        device: int
        spec: _core_pb2.Tensor
        def __init__(self, cluster_id: _Optional[str] = ..., task: _Optional[str] = ..., device: _Optional[int] = ..., spec: _Optional[_Union[_core_pb2.Tensor, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    IS_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    id: str
    parts: _containers.RepeatedCompositeFieldContainer[Publication.Part]
    layout: str
    is_variable: bool
    def __init__(self, name: _Optional[str] = ..., id: _Optional[str] = ..., parts: _Optional[_Iterable[_Union[Publication.Part, _Mapping]]] = ..., layout: _Optional[str] = ..., is_variable: bool = ...) -> None: ...

class Holding(_message.Message):
    __slots__ = ("publication", "age", "keys")
    PUBLICATION_FIELD_NUMBER: _ClassVar[int]
    AGE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    publication: Publication
    age: float
    keys: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, publication: _Optional[_Union[Publication, _Mapping]] = ..., age: _Optional[float] = ..., keys: _Optional[_Iterable[int]] = ...) -> None: ...

class ClaimRequest(_message.Message):
    __slots__ = ("name", "publish", "lookup", "unpublish", "connection", "handles")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    UNPUBLISH_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    name: str
    publish: Publication
    lookup: bool
    unpublish: bool
    connection: str
    handles: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., publish: _Optional[_Union[Publication, _Mapping]] = ..., lookup: bool = ..., unpublish: bool = ..., connection: _Optional[str] = ..., handles: _Optional[_Iterable[int]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("after",)
    AFTER_FIELD_NUMBER: _ClassVar[int]
    after: str
    def __init__(self, after: _Optional[str] = ...) -> None: ...

class ListReply(_message.Message):
    __slots__ = ("holdings", "has_more")
    HOLDINGS_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    holdings: _containers.RepeatedCompositeFieldContainer[Holding]
    has_more: bool
    def __init__(self, holdings: _Optional[_Iterable[_Union[Holding, _Mapping]]] = ..., has_more: bool = ...) -> None: ...
