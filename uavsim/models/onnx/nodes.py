"""The properties of an ONNX node that need no tensor shapes."""

from typing import Any

from onnx import GraphProto, NodeProto, helper


def is_standard_domain(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def is_shape_operator(node: NodeProto) -> bool:
    return node.op_type in ("Shape", "Size") and is_standard_domain(node)


def get_node_label(node: NodeProto) -> str:
    """Return the name of the operation that `node` becomes."""
    return node.name or f"{node.op_type}:{next(filter(None, node.output))}"


def get_subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def read_attributes(node: NodeProto) -> dict[str, Any]:
    """Return the attributes that `node` sets, by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
