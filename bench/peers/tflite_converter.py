"""IN OUT SHAPES OUTPUTS [SAMPLES]: TensorFlow's TFLite converter.

SHAPES and OUTPUTS are JSON. With a .npy file of samples it quantizes to int8.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


def create_saved_model_converter(source: str, shapes: dict[str, list[int]]) -> Any:
    try:
        model = tf.saved_model.load(source)
    except AttributeError:
        # With Keras 3, a model saved with a Keras 2 optimizer loads only through the v1 API.
        return tf.compat.v1.lite.TFLiteConverter.from_saved_model(source)
    signature = model.signatures["serving_default"]
    declared = signature.structured_input_signature[1]
    fixed_specs = {
        key: tf.TensorSpec(shapes[key], spec.dtype, key) for key, spec in declared.items()
    }
    function = tf.function(lambda **inputs: signature(**inputs)).get_concrete_function(
        **fixed_specs
    )
    return tf.lite.TFLiteConverter.from_concrete_functions([function], model)


def create_frozen_graph_converter(
    source: str, shapes: dict[str, list[int]], outputs: list[str]
) -> Any:
    shapes = {name.removesuffix(":0"): shape for name, shape in shapes.items()}
    outputs = [name.removesuffix(":0") for name in outputs]
    return tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(source, [*shapes], outputs, shapes)


def main(source: str, result: str, shapes: str, outputs: str, samples: str = "") -> None:
    if Path(source).is_dir():
        converter = create_saved_model_converter(source, json.loads(shapes))
    else:
        converter = create_frozen_graph_converter(source, json.loads(shapes), json.loads(outputs))
    if samples:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample] for sample in np.load(samples))
    Path(result).write_bytes(converter.convert())


if __name__ == "__main__":
    main(*sys.argv[1:])
