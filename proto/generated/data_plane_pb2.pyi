from ringleader.proto import core_pb2 as _core_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ControlMessage(_message.Message):
    __slots__ = ("hello", "offer", "choice", "data", "goaway", "consumed")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    CHOICE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    GOAWAY_FIELD_NUMBER: _ClassVar[int]
    CONSUMED_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    offer: Offer
    choice: str
    data: bytes
    goaway: GoAway
    consumed: int
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., choice: _Optional[str] = ..., data: _Optional[bytes] = ..., goaway: _Optional[_Union[GoAway, _Mapping]] = ..., consumed: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("purpose", "group", "from_rank", "to_rank")
    class Purpose(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        COLLECTIVE: _ClassVar[Hello.Purpose]
        WATCH: _ClassVar[Hello.Purpose]
        TRANSFER: _ClassVar[Hello.Purpose]
        MESSAGES: _ClassVar[Hello.Purpose]
        CALL_BACK: _ClassVar[Hello.Purpose]
    COLLECTIVE: Hello.Purpose
    WATCH: Hello.Purpose
    TRANSFER: Hello.Purpose
    MESSAGES: Hello.Purpose
    CALL_BACK: Hello.Purpose
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    FROM_RANK_FIELD_NUMBER: _ClassVar[int]
    TO_RANK_FIELD_NUMBER: _ClassVar[int]
    purpose: Hello.Purpose
    group: str
    from_rank: int
    to_rank: int
    def __init__(self, purpose: _Optional[_Union[Hello.Purpose, str]] = ..., group: _Optional[str] = ..., from_rank: _Optional[int] = ..., to_rank: _Optional[int] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("transports", "ticket", "receipt", "tcp_port", "unix_name", "host")
    TRANSPORTS_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    TCP_PORT_FIELD_NUMBER: _ClassVar[int]
    UNIX_NAME_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    transports: _containers.RepeatedScalarFieldContainer[str]
    ticket: bytes
    receipt: bytes
    tcp_port: int
    unix_name: str
    host: str
    def __init__(self, transports: _Optional[_Iterable[str]] = ..., ticket: _Optional[bytes] = ..., receipt: _Optional[bytes] = ..., tcp_port: _Optional[int] = ..., unix_name: _Optional[str] = ..., host: _Optional[str] = ...) -> None: ...

class GoAway(_message.Message):
    __slots__ = ("error", "calls", "formed", "regrouping")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    FORMED_FIELD_NUMBER: _ClassVar[int]
    REGROUPING_FIELD_NUMBER: _ClassVar[int]
    error: _core_pb2.Error
    calls: int
    formed: bool
    regrouping: bool
    def __init__(self, error: _Optional[_Union[_core_pb2.Error, _Mapping]] = ..., calls: _Optional[int] = ..., formed: bool = ..., regrouping: bool = ...) -> None: ...

class Transfer(_message.Message):
    __slots__ = ("connection", "handle", "device", "tensor", "error", "site")
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    connection: str
    handle: int
    device: int
    tensor: _core_pb2.Tensor
    error: _core_pb2.Error
    site: str
    def __init__(self, connection: _Optional[str] = ..., handle: _Optional[int] = ..., device: _Optional[int] = ..., tensor: _Optional[_Union[_core_pb2.Tensor, _Mapping]] = ..., error: _Optional[_Union[_core_pb2.Error, _Mapping]] = ..., site: _Optional[str] = ...) -> None: ...
