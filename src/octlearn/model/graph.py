"""Edits of a network's ONNX graph, without torch. Its last node is the linear layer from `features` to `logits`."""

from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, load_from_string, numpy_helper

HEAD_WEIGHT, HEAD_BIAS = "head.weight", "head.bias"


class LinearHead(NamedTuple):
    """Maps features to logits. `weight` has the shape (num_classes, width)."""

    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weight.T + self.bias)


class PooledTail(NamedTuple):
    """The end of a graph that pools its last feature maps by mean and maximum, and is linear from there.

    Attributes:
        graph: The graph with those maps as the output `activations`, shape (num_scans, channels, rows, columns).
        weight: The derivative of the logits by the means and then the maxima, shape (num_classes, 2 * channels).
    """

    graph: bytes
    weight: np.ndarray


def read_head(content: bytes) -> LinearHead:
    graph = load_from_string(content).graph
    return LinearHead(*(_read_tensor(graph, name) for name in _find_producer(graph, "logits").input[1:]))


def replace_head(content: bytes, head: LinearHead) -> bytes:
    model = load_from_string(content)
    graph = model.graph
    for name, values in zip((HEAD_WEIGHT, HEAD_BIAS), head, strict=True):
        _remove_tensor(graph, name)
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    _find_producer(graph, "logits").CopyFrom(
        helper.make_node("Gemm", ["features", HEAD_WEIGHT, HEAD_BIAS], ["logits"], transB=1)
    )
    logits = next(output for output in graph.output if output.name == "logits")
    logits.type.tensor_type.shape.dim[1].dim_value = len(head.bias)
    return bytes(model.SerializeToString())


def expose_activations(content: bytes) -> PooledTail | None:
    """Return None if the graph ends in any other way."""
    model = load_from_string(content)
    graph = model.graph
    norm = _find_producer(graph, "features")
    pooled = _skip_casts(graph, norm.input[0]) if norm.op_type == "BatchNormalization" else norm
    reductions = [_find_producer(graph, name) for name in pooled.input] if pooled.op_type == "Concat" else []
    if norm is pooled or [node.op_type for node in reductions] != ["ReduceMean", "ReduceMax"]:
        return None
    graph.node.append(
        helper.make_node("Identity", [_skip_casts(graph, reductions[1].input[0]).input[0]], ["activations"])
    )
    graph.output.append(helper.make_tensor_value_info("activations", TensorProto.FLOAT, None))
    scale = _read_tensor(graph, norm.input[1]) / np.sqrt(_read_tensor(graph, norm.input[4]) + 1e-5)
    return PooledTail(model.SerializeToString(), read_head(content).weight * scale)


def has_padded_stride(content: bytes) -> bool:
    """Return whether the first convolution centers its cells on their first pixel, as a ResNet's does."""
    first = next((node for node in load_from_string(content).graph.node if node.op_type == "Conv"), None)
    sizes = {attribute.name: attribute.ints[0] for attribute in first.attribute if attribute.ints} if first else {}
    return sizes.get("strides", 1) > 1 and sizes.get("pads") == sizes["kernel_shape"] // 2


def is_quantized(graph: GraphProto) -> bool:
    return any(node.op_type == "MatMulInteger" for node in graph.node)


def dequantize_graph(graph: GraphProto) -> None:
    """Compute in float32 throughout. The weights keep the values that int8 gave them."""
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.INT8:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    nodes = []
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            nodes.append(helper.make_node("Identity", node.input, node.output[:1]))
            nodes.append(helper.make_node("Constant", [], node.output[1:2], value_float=1.0))
        else:
            is_product = node.op_type == "MatMulInteger"
            nodes.append(helper.make_node("MatMul", node.input[:2], node.output) if is_product else node)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def run_per_scan(graph: GraphProto) -> None:
    """Wrap the nodes in a Scan over the batch, so that no two scans share a quantization scale."""
    names = {"images": "one_image", **{output.name: f"one_{output.name}" for output in graph.output}}
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    outputs = [output.name for output in graph.output]
    nodes = [helper.make_node("Constant", [], ["batch_axis"], value_ints=[0])]
    nodes += [helper.make_node("Unsqueeze", ["unbatched_image", "batch_axis"], ["one_image"]), *graph.node]
    nodes += [helper.make_node("Squeeze", [names[name], "batch_axis"], [f"unbatched_{name}"]) for name in outputs]
    inputs, results = (
        [helper.make_tensor_value_info(f"unbatched_{name}", TensorProto.FLOAT, None) for name in side]
        for side in (["image"], outputs)
    )
    body = helper.make_graph(nodes, "one_scan", inputs, results, graph.initializer)
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.append(helper.make_node("Scan", ["images"], outputs, body=body, num_scan_inputs=1))


def _find_producer(graph: GraphProto, name: str) -> NodeProto:
    return next(node for node in graph.node if name in node.output)


def _skip_casts(graph: GraphProto, name: str) -> NodeProto:
    node = _find_producer(graph, name)
    return _skip_casts(graph, node.input[0]) if node.op_type == "Cast" else node


def _read_tensor(graph: GraphProto, name: str) -> np.ndarray:
    for tensor in graph.initializer:
        # A tensor kept outside the graph would be read from any file that it names.
        if tensor.name == name and not tensor.external_data:
            return numpy_helper.to_array(tensor)
    # The exporter stores equal tensors once, with an Identity node for each other name.
    return _read_tensor(graph, _find_producer(graph, name).input[0])


def _remove_tensor(graph: GraphProto, name: str) -> None:
    for tensor in [tensor for tensor in graph.initializer if tensor.name == name]:
        graph.initializer.remove(tensor)
    for node in [node for node in graph.node if name in node.output]:
        graph.node.remove(node)
