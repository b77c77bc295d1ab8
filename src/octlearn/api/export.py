"""`export`: one self-describing ONNX file."""

from pathlib import Path

from octlearn.errors import OctlearnError
from octlearn.model.saved import GRAPH_FILE, SavedModel, open_model
from octlearn.utils.atomic import write_bytes
from octlearn.utils.paths import StrPath, to_absolute_path


def export(model: SavedModel | StrPath, out: StrPath, *, precision: str | None = None, overwrite: bool = False) -> Path:
    """Write the graph that `predict` runs, with calibrated `probabilities` as its first output, and its test vectors.

    Args:
        model: A model, its directory, or "starter".
        out: The `.onnx` file to write. The test vectors go beside it, as `NAME.vectors.npz`.
        precision: "int8" or "float32". The default is the one that `predict` uses.
        overwrite: Whether an existing file may be replaced.

    Returns:
        The absolute path of the file.
    """
    from octlearn.model.reference_vectors import build_test_vectors
    from octlearn.model.standalone import build_standalone_graph

    model, output_path = open_model(model), to_absolute_path(out)
    model.require_network()
    if model.card.trust.collapse_reason:
        raise OctlearnError(f"{model.name}: it collapsed in training, and a graph can't say so. Train again.")
    if output_path.suffix.lower() != ".onnx" or output_path.parent == model.path:
        raise OctlearnError(f"--out {output_path}: give a file name that ends in .onnx, outside the model's directory.")
    if precision not in (None, "int8", "float32"):
        raise OctlearnError(f"--precision must be int8 or float32, got {precision}.")
    vectors_path = output_path.with_suffix(".vectors.npz")
    for path in (output_path, vectors_path):
        if path.exists() and not overwrite:
            raise OctlearnError(f"--out {path}: it already exists. Choose another, or add --overwrite.")
    graph = build_standalone_graph(model.read(GRAPH_FILE), model.card, precision)
    write_bytes(vectors_path, build_test_vectors(graph, model.card.preprocessing))
    write_bytes(output_path, graph)
    return output_path
