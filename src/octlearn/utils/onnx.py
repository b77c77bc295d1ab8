"""ONNX Runtime sessions."""

from typing import Any


def create_session(graph: bytes) -> Any:
    """Return a thread-safe CPU session that uses one core, since one scan per core gives the best throughput."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
