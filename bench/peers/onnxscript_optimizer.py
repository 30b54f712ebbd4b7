"""IN OUT: onnxscript's optimizer with its defaults."""

import sys

import onnx_ir
from onnxscript import optimizer

if __name__ == "__main__":
    source, result = sys.argv[1:]
    model = optimizer.optimize(onnx_ir.load(source))
    weights = [value.const_value for value in model.graph.initializers.values()]
    external = any(isinstance(tensor, onnx_ir.ExternalTensor) for tensor in weights)
    onnx_ir.save(model, result, external_data=f"{result}.data" if external else None)
