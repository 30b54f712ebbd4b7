"""A small MobileNet-like classifier as a SavedModel, a frozen graph and a TFLite file."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

WIDTHS = (32, 64, 128, 128)
CLASSES = 10


def build_classifier(image: Any, widths: list[int]) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def make_weights(fan_in: int, *shape: int) -> Any:
        return tf.constant(rng.normal(0, (2 / fan_in) ** 0.5, shape), tf.float32)

    def apply_norm_relu(x: Any) -> Any:
        scale, offset, mean, variance = (
            tf.constant(rng.normal(center, 0.1, x.shape[-1]), tf.float32) for center in (1, 0, 0, 1)
        )
        x = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)
        return tf.nn.relu6(x[0])

    x = apply_norm_relu(tf.nn.conv2d(image, make_weights(27, 3, 3, 3, 16), 1, "SAME"))
    for width in widths:
        channels = x.shape[-1]
        x = tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])
        x = tf.nn.depthwise_conv2d(x, make_weights(9, 3, 3, channels, 1), [1, 2, 2, 1], "VALID")
        x = tf.nn.conv2d(
            apply_norm_relu(x), make_weights(channels, 1, 1, channels, width), 1, "SAME"
        )
        x = apply_norm_relu(x)
    x = tf.matmul(tf.reduce_mean(x, [1, 2]), make_weights(widths[-1], widths[-1], CLASSES))
    return {"probabilities": tf.nn.softmax(tf.nn.bias_add(x, make_weights(100, CLASSES)))}


def save_models(directory: str, scale: int = 1) -> None:
    widths = [scale * width for width in WIDTHS]
    image = tf.TensorSpec([None, 96, 96, 3], tf.float32, "image")
    function = tf.function(lambda image: build_classifier(image, widths), autograph=False)
    function = function.get_concrete_function(image)
    saved = f"{directory}/mobile_saved"
    tf.saved_model.save(tf.Module(), saved, signatures=function)
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    Path(directory, "mobile_frozen.pb").write_bytes(frozen.SerializeToString())
    converted = tf.lite.TFLiteConverter.from_saved_model(saved).convert()
    Path(directory, "mobile.tflite").write_bytes(converted)
