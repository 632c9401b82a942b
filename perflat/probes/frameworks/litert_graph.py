"""Finds the name, shapes, FLOPs and output size of a TFLite operator, none of which its events carry."""

from __future__ import annotations

from math import prod

from .. import transport
from ..transport import name_ids

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    _Fields = tuple[int, int, int, int, int]  # name, node, shapes, flops and self_bytes of OPERATORS.

# XNNPACK keeps the order of the nodes that it takes over, but adds some and fuses others. Within each of
# these families its operators are paired with the graph's nodes, where the two are equal in number.
_FAMILIES = [
    (
        ("Convolution", "Fully Connected", "Deconvolution", "Batch Matrix Multiply"),
        ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"),
    ),
    (("Average Pooling",), ("AVERAGE_POOL_2D",)),
    (("Max Pooling",), ("MAX_POOL_2D",)),
    (("Softmax",), ("SOFTMAX",)),
    (
        ("Binary Elementwise",),
        ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"),
    ),
    (("Resize Bilinear",), ("RESIZE_BILINEAR",)),
    (("Transpose",), ("TRANSPOSE",)),
]


class Graph:
    """Remembers what it has found for one interpreter, for as long as the inputs keep their shapes."""

    def __init__(self, shapes: bool, memory: bool) -> None:
        self.id = transport.new_id()
        self._wants_shapes = shapes
        self._wants_memory = memory
        self._input_shapes: list[list[int]] = []
        self._nodes: dict[tuple[bytes, int, int], _Fields] = {}
        self._partitions: dict[tuple[tuple[bytes, ...], int, int], list[_Fields]] = {}

    def follow_shapes(self, native: Any) -> None:
        shapes = _shapes(native, native.InputIndices())
        if shapes != self._input_shapes:
            self._input_shapes = shapes
            self._nodes.clear()
            self._partitions.clear()

    def describe_node(self, native: Any, tag: bytes, node: int, subgraph: int, is_in_graph: bool) -> _Fields:
        key = (tag, node, subgraph)
        if key not in self._nodes:
            if is_in_graph and subgraph == 0 and 0 <= node < native.NumNodes():
                self._nodes[key] = self._describe(native, tag, node)
            else:  # Python can see the nodes of the first subgraph only.
                self._nodes[key] = _unknown(tag, f"subgraph {subgraph}, node {node}")
        return self._nodes[key]

    def describe_partition(self, native: Any, tags: tuple[bytes, ...], number: int, subgraph: int) -> list[_Fields]:
        """The operators that a delegate ran in place of the nodes of its `number`th partition."""
        key = (tags, number, subgraph)
        if key not in self._partitions:
            nodes = _delegated_nodes(native, number) if subgraph == 0 else []
            paired = _pair(list(map(_text, tags)), {node: native.NodeName(node) for node in nodes})
            partition = f"subgraph {subgraph}" if subgraph else f"partition {number}"
            self._partitions[key] = [
                self._describe(native, tag, paired[step])
                if step in paired
                else _unknown(tag, f"{partition}, step {step}")
                for step, tag in enumerate(tags)
            ]
        return self._partitions[key]

    def _describe(self, native: Any, tag: bytes, node: int) -> _Fields:
        kind, outputs = (
            native.NodeName(node),
            [int(tensor) for tensor in native.NodeOutputs(node) if tensor >= 0],
        )
        input_shapes = [] if kind == "DELEGATE" else _shapes(native, native.NodeInputs(node))
        output_shapes = _shapes(native, outputs)
        name = (native.TensorName(outputs[0], 0) if outputs else "") or f"node {node}"
        size = sum(prod(shape) * _item_bytes(native, tensor) for tensor, shape in zip(outputs, output_shapes))
        return (
            name_ids[_text(tag)],
            name_ids[name],
            name_ids[str(input_shapes)] if self._wants_shapes and input_shapes else 0,
            _flops(kind, input_shapes, output_shapes),
            size if self._wants_memory else 0,
        )


def _text(tag: bytes) -> str:
    return tag.rstrip(b"\0").decode("utf-8", "surrogateescape")


def _unknown(tag: bytes, node: str) -> _Fields:
    return name_ids[_text(tag)], name_ids[node], 0, 0, 0


def _shapes(native: Any, tensors: Any) -> list[list[int]]:
    return [native.TensorSize(int(tensor), 0).tolist() if tensor >= 0 else [] for tensor in tensors]


def _item_bytes(native: Any, tensor: int) -> int:
    try:
        return int(native.TensorType(tensor, 0)().itemsize)
    except (TypeError, ValueError, AttributeError):  # A type that numpy lacks.
        return 0


def _delegated_nodes(native: Any, partition: int) -> list[int]:
    """The graph keeps the nodes that a delegate replaced: those between its inputs and its outputs."""
    nodes = range(native.NumNodes())
    delegates = [node for node in nodes if native.NodeName(node) == "DELEGATE"]
    if partition >= len(delegates):
        return []
    producers = {int(tensor): node for node in nodes if node not in delegates for tensor in native.NodeOutputs(node)}
    for tensor in native.NodeInputs(delegates[partition]):
        producers.pop(int(tensor), None)
    found: set[int] = set()
    tensors = list(native.NodeOutputs(delegates[partition]))
    while tensors:
        node = producers.get(int(tensors.pop()))
        if node is not None and node not in found:
            found.add(node)
            tensors.extend(native.NodeInputs(node))
    return sorted(found)


def _pair(tags: list[str], kinds: dict[int, str]) -> dict[int, int]:
    """The graph's node for each step of the delegate that has a sure one."""
    paired: dict[int, int] = {}
    for tag_starts, family_kinds in _FAMILIES:
        steps = [step for step, tag in enumerate(tags) if tag.startswith(tag_starts)]
        nodes = [node for node, kind in kinds.items() if kind in family_kinds]
        if len(steps) == len(nodes):
            paired.update(zip(steps, nodes))
    return paired


def _flops(kind: str, inputs: list[list[int]], outputs: list[list[int]]) -> int:
    """A multiplication and an addition for each weight that an output element depends on."""
    if len(inputs) < 2 or not outputs or not all(inputs[:2]):
        return 0
    data, weights = inputs[:2]
    terms = {
        "CONV_2D": prod(weights[1:]),
        "DEPTHWISE_CONV_2D": prod(weights[1:3]),
        "FULLY_CONNECTED": weights[-1],
        "BATCH_MATMUL": prod(data[-2:]) // max(1, prod(outputs[0][-2:-1])),
    }
    return 2 * prod(outputs[0]) * terms.get(kind, 0)
