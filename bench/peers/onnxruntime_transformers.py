"""IN OUT SETTINGS: ONNX Runtime's transformer optimizer. SETTINGS are its arguments, as JSON."""

import json
import sys

from onnxruntime.transformers import optimizer

if __name__ == "__main__":
    source, result, settings = sys.argv[1:]
    optimizer.optimize_model(source, **json.loads(settings)).save_model_to_file(result)
