from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Move(_message.Message):
    __slots__ = ("number", "address")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    number: int
    address: str
    def __init__(self, number: _Optional[int] = ..., address: _Optional[str] = ...) -> None: ...

class MembershipDef(_message.Message):
    __slots__ = ("history", "epoch", "id", "members", "committed", "unlisted")
    class MemberId(_message.Message):
        __slots__ = ("task", "incarnation")
        TASK_FIELD_NUMBER: _ClassVar[int]
        INCARNATION_FIELD_NUMBER: _ClassVar[int]
        task: str
        incarnation: str
        def __init__(self, task: _Optional[str] = ..., incarnation: _Optional[str] = ...) -> None: ...
    class UnlistedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    history: str
    epoch: int
    id: str
    members: _containers.RepeatedCompositeFieldContainer[MembershipDef.MemberId]
    committed: bool
    unlisted: _containers.ScalarMap[str, str]
    def __init__(self, history: _Optional[str] = ..., epoch: _Optional[int] = ..., id: _Optional[str] = ..., members: _Optional[_Iterable[_Union[MembershipDef.MemberId, _Mapping]]] = ..., committed: bool = ..., unlisted: _Optional[_Mapping[str, str]] = ...) -> None: ...

class MemberReport(_message.Message):
    __slots__ = ("incarnation", "slots", "accepted", "unreachable", "memberships", "moves")
    class SlotReport(_message.Message):
        __slots__ = ("history", "membership", "requesting", "min_size", "timed_out")
        HISTORY_FIELD_NUMBER: _ClassVar[int]
        MEMBERSHIP_FIELD_NUMBER: _ClassVar[int]
        REQUESTING_FIELD_NUMBER: _ClassVar[int]
        MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
        TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
        history: str
        membership: str
        requesting: bool
        min_size: int
        timed_out: bool
        def __init__(self, history: _Optional[str] = ..., membership: _Optional[str] = ..., requesting: bool = ..., min_size: _Optional[int] = ..., timed_out: bool = ...) -> None: ...
    class AcceptedEntry(_message.Message):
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
        value: Move
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Move, _Mapping]] = ...) -> None: ...
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    UNREACHABLE_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIPS_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    incarnation: str
    slots: _containers.RepeatedCompositeFieldContainer[MemberReport.SlotReport]
    accepted: _containers.ScalarMap[str, str]
    unreachable: _containers.RepeatedScalarFieldContainer[str]
    memberships: _containers.RepeatedCompositeFieldContainer[MembershipDef]
    moves: _containers.MessageMap[str, Move]
    def __init__(self, incarnation: _Optional[str] = ..., slots: _Optional[_Iterable[_Union[MemberReport.SlotReport, _Mapping]]] = ..., accepted: _Optional[_Mapping[str, str]] = ..., unreachable: _Optional[_Iterable[str]] = ..., memberships: _Optional[_Iterable[_Union[MembershipDef, _Mapping]]] = ..., moves: _Optional[_Mapping[str, Move]] = ...) -> None: ...

class LeaderMessage(_message.Message):
    __slots__ = ("action", "membership", "earlier", "moves")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PROPOSE: _ClassVar[LeaderMessage.Action]
        COMMIT: _ClassVar[LeaderMessage.Action]
        ABORT: _ClassVar[LeaderMessage.Action]
        JOIN_REQUESTED: _ClassVar[LeaderMessage.Action]
        JOIN_WITHDRAWN: _ClassVar[LeaderMessage.Action]
    PROPOSE: LeaderMessage.Action
    COMMIT: LeaderMessage.Action
    ABORT: LeaderMessage.Action
    JOIN_REQUESTED: LeaderMessage.Action
    JOIN_WITHDRAWN: LeaderMessage.Action
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Move
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Move, _Mapping]] = ...) -> None: ...
    ACTION_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIP_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    action: LeaderMessage.Action
    membership: MembershipDef
    earlier: _containers.RepeatedCompositeFieldContainer[MembershipDef]
    moves: _containers.MessageMap[str, Move]
    def __init__(self, action: _Optional[_Union[LeaderMessage.Action, str]] = ..., membership: _Optional[_Union[MembershipDef, _Mapping]] = ..., earlier: _Optional[_Iterable[_Union[MembershipDef, _Mapping]]] = ..., moves: _Optional[_Mapping[str, Move]] = ...) -> None: ...
