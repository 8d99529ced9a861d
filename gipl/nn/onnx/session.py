"""Running an ONNX graph in onnxruntime, beside torch."""

import os
from typing import Any

import onnx
import torch


def open_session(model: onnx.ModelProto) -> Any:
    """A session on the CPU, with as many threads as torch has."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to Microsoft, from its import on
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller has imported it before
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # after a call, torch needs the cores
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    session.disable_fallback()
    return session
