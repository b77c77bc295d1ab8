"""Serialization of a trained classifier, and recovery of its weights from the graph."""

import io
import warnings

import torch
from safetensors.torch import save

from octlearn.networks.classifier import Classifier
from octlearn.networks.quantization import dequantize_tensors, quantize_network


def serialize_weights(network: Classifier) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()})


def export_onnx(network: Classifier, size: tuple[int, int], quantize: bool) -> bytes:
    """Return a graph from float32 `images` (num_scans, 1, height, width) to `logits` and `features`."""
    network.cpu().eval()
    network.use_bfloat16 = False
    graph = io.BytesIO()
    names = ["images", "logits", "features"]
    # The tracing exporter is several times as fast, and writes no source paths into the graph.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            quantize_network(network) if quantize else network,
            (torch.zeros(2, 1, *size),),
            graph,  # type: ignore[arg-type]
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes={name: {0: "scans"} for name in names},
            opset_version=20,
            # Constant folding would rename the weights that `extract_graph_weights` reads.
            do_constant_folding=not quantize,
            dynamo=False,
        )
    return graph.getvalue()


def extract_graph_weights(content: bytes) -> dict[str, torch.Tensor]:
    """Return the dequantized weights of an int8 graph, for a model that stores no other copy."""
    import onnx

    graph = onnx.load_from_string(content).graph
    # A tensor kept outside the graph would be read from any file that it names.
    embedded = (tensor for tensor in graph.initializer if not tensor.external_data)
    tensors = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in embedded}
    # The exporter stores equal tensors once.
    aliases = (node for node in graph.node if node.op_type == "Identity" and node.input[0] in tensors)
    return dequantize_tensors(tensors | {node.output[0]: tensors[node.input[0]] for node in aliases})
