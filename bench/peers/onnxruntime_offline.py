"""IN OUT: ONNX Runtime's optimizer at the basic level, the highest that writes standard ONNX."""

import sys

import onnxruntime


def optimize_model(source: str, result: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = result
    # The session never runs, so packing its weights for the kernels would be wasted time.
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    optimize_model(*sys.argv[1:])
