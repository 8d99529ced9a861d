"""A finished run's whole prediction as one ONNX model."""
