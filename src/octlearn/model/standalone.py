"""A model's graph as a self-describing ONNX file, for use without octlearn."""

import json
from dataclasses import asdict

import numpy as np
from onnx import GraphProto, TensorProto, helper, load_from_string, numpy_helper

from octlearn.errors import OctlearnError
from octlearn.model.card import ModelCard
from octlearn.model.graph import dequantize_graph, is_quantized, run_per_scan
from octlearn.prepare.preprocessing import BLANK_CONTRAST


def build_standalone_graph(content: bytes, card: ModelCard, precision: str | None = None) -> bytes:
    """Add the outputs `probabilities` and `usable`, and the card's metadata, to a serialized graph."""
    exported = load_from_string(content)
    if precision == "float32":
        dequantize_graph(exported.graph)
    elif is_quantized(exported.graph):
        run_per_scan(exported.graph)
    elif precision == "int8":
        raise OctlearnError("--precision int8: this model was saved in float32. Only a ConvNeXt is quantized.")
    _add_outputs(exported.graph, card)
    metadata = card.model_dump(include={"classes", "healthy", "multilabel", "weights_license", "credits"})
    metadata["preprocessing"] = asdict(card.preprocessing)
    metadata["unsure_below"] = card.trust.confidence_threshold
    helper.set_model_props(exported, {name: json.dumps(value) for name, value in metadata.items()})
    exported.doc_string = "Made by octlearn, for research. Not a medical device."
    return bytes(exported.SerializeToString())


def _add_outputs(graph: GraphProto, card: ModelCard) -> None:
    constants = {
        "temperature": np.float32(card.temperature),
        "min_variance": np.float32((BLANK_CONTRAST / 255) ** 2),
        "offsets": np.array(card.trust.offsets or [0], np.float32),
        "not_a_number": np.float32("nan"),
        "pixel_axis": np.array([1], np.int64),
    }
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    graph.node.extend(
        [
            helper.make_node("Flatten", ["images"], ["pixels"]),
            helper.make_node("ReduceMean", ["pixels", "pixel_axis"], ["pixel_mean"]),
            helper.make_node("Sub", ["pixels", "pixel_mean"], ["pixel_offsets"]),
            helper.make_node("Mul", ["pixel_offsets", "pixel_offsets"], ["squared_offsets"]),
            helper.make_node("ReduceMean", ["squared_offsets", "pixel_axis"], ["pixel_variance"]),
            helper.make_node("Greater", ["pixel_variance", "min_variance"], ["usable"]),
            helper.make_node("Div", ["logits", "temperature"], ["tempered_logits"]),
            helper.make_node("Add", ["tempered_logits", "offsets"], ["calibrated_logits"]),
            helper.make_node("Sigmoid" if card.multilabel else "Softmax", ["calibrated_logits"], ["activated"]),
            helper.make_node("Where", ["usable", "activated", "not_a_number"], ["probabilities"]),
        ]
    )
    shape: list[str | int] = ["scans", len(card.classes)]
    graph.output.insert(0, helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, shape))
    graph.output.append(helper.make_tensor_value_info("usable", TensorProto.BOOL, ["scans", 1]))
