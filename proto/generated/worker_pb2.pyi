from ringleader.proto import core_pb2 as _core_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AttachRequest(_message.Message):
    __slots__ = ("connection", "task", "replaces")
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    REPLACES_FIELD_NUMBER: _ClassVar[int]
    connection: str
    task: str
    replaces: str
    def __init__(self, connection: _Optional[str] = ..., task: _Optional[str] = ..., replaces: _Optional[str] = ...) -> None: ...

class Attached(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Op(_message.Message):
    __slots__ = ("name", "attributes", "constants", "devices", "site", "generation", "independent", "error", "trivial", "sizes", "dynamic", "module", "replaces", "donates")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _core_pb2.Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_core_pb2.Attribute, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    INDEPENDENT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TRIVIAL_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    DYNAMIC_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    REPLACES_FIELD_NUMBER: _ClassVar[int]
    DONATES_FIELD_NUMBER: _ClassVar[int]
    name: str
    attributes: _containers.MessageMap[str, _core_pb2.Attribute]
    constants: _containers.RepeatedCompositeFieldContainer[_core_pb2.Tensor]
    devices: _containers.RepeatedScalarFieldContainer[int]
    site: str
    generation: int
    independent: bool
    error: _core_pb2.Error
    trivial: bool
    sizes: _containers.RepeatedScalarFieldContainer[int]
    dynamic: bool
    module: str
    replaces: bool
    donates: bool
    def __init__(self, name: _Optional[str] = ..., attributes: _Optional[_Mapping[str, _core_pb2.Attribute]] = ..., constants: _Optional[_Iterable[_Union[_core_pb2.Tensor, _Mapping]]] = ..., devices: _Optional[_Iterable[int]] = ..., site: _Optional[str] = ..., generation: _Optional[int] = ..., independent: bool = ..., error: _Optional[_Union[_core_pb2.Error, _Mapping]] = ..., trivial: bool = ..., sizes: _Optional[_Iterable[int]] = ..., dynamic: bool = ..., module: _Optional[str] = ..., replaces: bool = ..., donates: bool = ...) -> None: ...

class Halt(_message.Message):
    __slots__ = ("generation", "error")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    generation: int
    error: _core_pb2.Error
    def __init__(self, generation: _Optional[int] = ..., error: _Optional[_Union[_core_pb2.Error, _Mapping]] = ...) -> None: ...

class GroupAbort(_message.Message):
    __slots__ = ("group", "error")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    group: str
    error: _core_pb2.Error
    def __init__(self, group: _Optional[str] = ..., error: _Optional[_Union[_core_pb2.Error, _Mapping]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("connection", "ops", "program", "closed_groups", "halts", "aborts", "reads")
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    CLOSED_GROUPS_FIELD_NUMBER: _ClassVar[int]
    HALTS_FIELD_NUMBER: _ClassVar[int]
    ABORTS_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    connection: str
    ops: _containers.RepeatedCompositeFieldContainer[Op]
    program: _containers.RepeatedScalarFieldContainer[int]
    closed_groups: _containers.RepeatedScalarFieldContainer[str]
    halts: _containers.RepeatedCompositeFieldContainer[Halt]
    aborts: _containers.RepeatedCompositeFieldContainer[GroupAbort]
    reads: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, connection: _Optional[str] = ..., ops: _Optional[_Iterable[_Union[Op, _Mapping]]] = ..., program: _Optional[_Iterable[int]] = ..., closed_groups: _Optional[_Iterable[str]] = ..., halts: _Optional[_Iterable[_Union[Halt, _Mapping]]] = ..., aborts: _Optional[_Iterable[_Union[GroupAbort, _Mapping]]] = ..., reads: _Optional[_Iterable[int]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("finished", "failures", "values", "outputs")
    class Failure(_message.Message):
        __slots__ = ("ops", "error")
        OPS_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        ops: _containers.RepeatedScalarFieldContainer[int]
        error: _core_pb2.Error
        def __init__(self, ops: _Optional[_Iterable[int]] = ..., error: _Optional[_Union[_core_pb2.Error, _Mapping]] = ...) -> None: ...
    class Outputs(_message.Message):
        __slots__ = ("op", "layouts")
        OP_FIELD_NUMBER: _ClassVar[int]
        LAYOUTS_FIELD_NUMBER: _ClassVar[int]
        op: int
        layouts: _containers.RepeatedCompositeFieldContainer[_core_pb2.Tensor]
        def __init__(self, op: _Optional[int] = ..., layouts: _Optional[_Iterable[_Union[_core_pb2.Tensor, _Mapping]]] = ...) -> None: ...
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: _core_pb2.Tensor
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[_core_pb2.Tensor, _Mapping]] = ...) -> None: ...
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    finished: int
    failures: _containers.RepeatedCompositeFieldContainer[Progress.Failure]
    values: _containers.MessageMap[int, _core_pb2.Tensor]
    outputs: _containers.RepeatedCompositeFieldContainer[Progress.Outputs]
    def __init__(self, finished: _Optional[int] = ..., failures: _Optional[_Iterable[_Union[Progress.Failure, _Mapping]]] = ..., values: _Optional[_Mapping[int, _core_pb2.Tensor]] = ..., outputs: _Optional[_Iterable[_Union[Progress.Outputs, _Mapping]]] = ...) -> None: ...

class MemoryRequest(_message.Message):
    __slots__ = ("connection", "device")
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    connection: str
    device: int
    def __init__(self, connection: _Optional[str] = ..., device: _Optional[int] = ...) -> None: ...

class MemoryUsage(_message.Message):
    __slots__ = ("current", "peak", "tensors")
    CURRENT_FIELD_NUMBER: _ClassVar[int]
    PEAK_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    current: int
    peak: int
    tensors: int
    def __init__(self, current: _Optional[int] = ..., peak: _Optional[int] = ..., tensors: _Optional[int] = ...) -> None: ...

class TensorsRequest(_message.Message):
    __slots__ = ("limit",)
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    limit: int
    def __init__(self, limit: _Optional[int] = ...) -> None: ...

class Tensors(_message.Message):
    __slots__ = ("entries",)
    class Entry(_message.Message):
        __slots__ = ("spec", "device", "site", "is_variable", "names")
        SPEC_FIELD_NUMBER: _ClassVar[int]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        SITE_FIELD_NUMBER: _ClassVar[int]
        IS_VARIABLE_FIELD_NUMBER: _ClassVar[int]
        NAMES_FIELD_NUMBER: _ClassVar[int]
        spec: _core_pb2.Tensor
        device: int
        site: str
        is_variable: bool
        names: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, spec: _Optional[_Union[_core_pb2.Tensor, _Mapping]] = ..., device: _Optional[int] = ..., site: _Optional[str] = ..., is_variable: bool = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Tensors.Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[Tensors.Entry, _Mapping]]] = ...) -> None: ...
