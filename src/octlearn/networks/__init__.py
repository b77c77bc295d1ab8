"""Encoders, the classifier, pruning, quantization and ONNX export."""
