from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Roster(_message.Message):
    __slots__ = ("lineage", "epoch", "id", "members", "committed")
    class Member(_message.Message):
        __slots__ = ("task", "incarnation")
        TASK_FIELD_NUMBER: _ClassVar[int]
        INCARNATION_FIELD_NUMBER: _ClassVar[int]
        task: str
        incarnation: str
        def __init__(self, task: _Optional[str] = ..., incarnation: _Optional[str] = ...) -> None: ...
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    lineage: str
    epoch: int
    id: str
    members: _containers.RepeatedCompositeFieldContainer[Roster.Member]
    committed: bool
    def __init__(self, lineage: _Optional[str] = ..., epoch: _Optional[int] = ..., id: _Optional[str] = ..., members: _Optional[_Iterable[_Union[Roster.Member, _Mapping]]] = ..., committed: bool = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("incarnation", "claims", "held", "unreachable", "rosters")
    class Claim(_message.Message):
        __slots__ = ("lineage", "roster", "applying", "min_size")
        LINEAGE_FIELD_NUMBER: _ClassVar[int]
        ROSTER_FIELD_NUMBER: _ClassVar[int]
        APPLYING_FIELD_NUMBER: _ClassVar[int]
        MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
        lineage: str
        roster: str
        applying: bool
        min_size: int
        def __init__(self, lineage: _Optional[str] = ..., roster: _Optional[str] = ..., applying: bool = ..., min_size: _Optional[int] = ...) -> None: ...
    class HeldEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    UNREACHABLE_FIELD_NUMBER: _ClassVar[int]
    ROSTERS_FIELD_NUMBER: _ClassVar[int]
    incarnation: str
    claims: _containers.RepeatedCompositeFieldContainer[Report.Claim]
    held: _containers.ScalarMap[str, str]
    unreachable: _containers.RepeatedScalarFieldContainer[str]
    rosters: _containers.RepeatedCompositeFieldContainer[Roster]
    def __init__(self, incarnation: _Optional[str] = ..., claims: _Optional[_Iterable[_Union[Report.Claim, _Mapping]]] = ..., held: _Optional[_Mapping[str, str]] = ..., unreachable: _Optional[_Iterable[str]] = ..., rosters: _Optional[_Iterable[_Union[Roster, _Mapping]]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("kind", "roster", "earlier")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OFFER: _ClassVar[Notice.Kind]
        COMMIT: _ClassVar[Notice.Kind]
        VOID: _ClassVar[Notice.Kind]
        KNOCK: _ClassVar[Notice.Kind]
        QUIET: _ClassVar[Notice.Kind]
    OFFER: Notice.Kind
    COMMIT: Notice.Kind
    VOID: Notice.Kind
    KNOCK: Notice.Kind
    QUIET: Notice.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    kind: Notice.Kind
    roster: Roster
    earlier: _containers.RepeatedCompositeFieldContainer[Roster]
    def __init__(self, kind: _Optional[_Union[Notice.Kind, str]] = ..., roster: _Optional[_Union[Roster, _Mapping]] = ..., earlier: _Optional[_Iterable[_Union[Roster, _Mapping]]] = ...) -> None: ...
