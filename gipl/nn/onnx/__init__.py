"""Turning torch code into ONNX graphs, for int8 on a CPU and for `gipl export`.

The modules here import onnx and onnxruntime, which take time, so other modules import them only where they use them.
"""
