from ringleader.proto import core_pb2 as _core_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Graph(_message.Message):
    __slots__ = ("name", "nodes", "inputs", "outputs")
    class Edge(_message.Message):
        __slots__ = ("node", "index")
        NODE_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        node: str
        index: int
        def __init__(self, node: _Optional[str] = ..., index: _Optional[int] = ...) -> None: ...
    class Spec(_message.Message):
        __slots__ = ("dtype", "shape")
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        dtype: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ("name", "op", "inputs", "attributes", "outputs", "devices", "site", "module", "value", "graphs")
        class AttributesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: _core_pb2.Attribute
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_core_pb2.Attribute, _Mapping]] = ...) -> None: ...
        NAME_FIELD_NUMBER: _ClassVar[int]
        OP_FIELD_NUMBER: _ClassVar[int]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        SITE_FIELD_NUMBER: _ClassVar[int]
        MODULE_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        GRAPHS_FIELD_NUMBER: _ClassVar[int]
        name: str
        op: str
        inputs: _containers.RepeatedCompositeFieldContainer[Graph.Edge]
        attributes: _containers.MessageMap[str, _core_pb2.Attribute]
        outputs: _containers.RepeatedCompositeFieldContainer[Graph.Spec]
        devices: _containers.RepeatedScalarFieldContainer[str]
        site: str
        module: str
        value: _core_pb2.Tensor
        graphs: _containers.RepeatedCompositeFieldContainer[Graph]
        def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Graph.Edge, _Mapping]]] = ..., attributes: _Optional[_Mapping[str, _core_pb2.Attribute]] = ..., outputs: _Optional[_Iterable[_Union[Graph.Spec, _Mapping]]] = ..., devices: _Optional[_Iterable[str]] = ..., site: _Optional[str] = ..., module: _Optional[str] = ..., value: _Optional[_Union[_core_pb2.Tensor, _Mapping]] = ..., graphs: _Optional[_Iterable[_Union[Graph, _Mapping]]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    nodes: _containers.RepeatedCompositeFieldContainer[Graph.Node]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedCompositeFieldContainer[Graph.Edge]
    def __init__(self, name: _Optional[str] = ..., nodes: _Optional[_Iterable[_Union[Graph.Node, _Mapping]]] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[_Union[Graph.Edge, _Mapping]]] = ...) -> None: ...
