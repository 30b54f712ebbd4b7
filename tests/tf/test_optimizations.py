"""TensorFlow's decompositions of layers become the targets' built-in operators."""

import json

import pytest
from support import run_netfold
from tf import control_cases
from tf.graphs import TfModel, freeze_graph, keras, tf
from tf.regression_cases import build_conv, build_instance_norm


def build_batch_norm(x):
    statistics = [x.add_weights(4, low=0.5) for _ in range(4)]
    return tf.nn.relu6(
        tf.compat.v1.nn.fused_batch_norm(build_conv(x), *statistics, is_training=False)[0]
    )


def build_prelu(x):
    y = x(1, 5, 6, 3)
    return tf.nn.relu(y) + x.add_weights(3) * (y - tf.abs(y)) * 0.5


def build_flatten(x):
    y = x("2", 3, 4)
    return tf.reshape(y, tf.stack([tf.shape(y)[0], 12]))


@pytest.mark.parametrize(
    ("build_case", "operator"),
    [
        (build_batch_norm, "CONV_2D"),
        (lambda x: tf.nn.relu(tf.nn.bias_add(build_conv(x), x.add_weights(4)) - 1), "CONV_2D"),
        (lambda x: tf.nn.relu(x(2, 3) @ tf.transpose(x.add_weights(4, 3)) + 1), "FULLY_CONNECTED"),
        (
            lambda x: tf.nn.atrous_conv2d(x(1, 8, 9, 2), x.add_weights(3, 3, 2, 4), 2, "SAME"),
            "CONV_2D",
        ),
        (lambda x: 1 / tf.sqrt(x.add_positive(3)), "RSQRT"),
        (lambda x: tf.square(x(2, 3) - x(3)), "SQUARED_DIFFERENCE"),
        (lambda x: tf.concat([tf.concat([x(2, 1), x(2, 2)], 1), x(2, 3)], -1), "CONCATENATION"),
        (build_prelu, "PRELU"),
        (lambda x: tf.maximum(y := x(2, 3), y * 0.2), "LEAKY_RELU"),
        (build_flatten, "RESHAPE"),
    ],
)
def test_pattern_becomes_one_builtin(tmp_path, build_case, operator):
    assert freeze_graph(tmp_path, build_case).convert(to="tflite").ops == {operator: 1}


def test_dilated_convolution_along_one_axis(tmp_path):
    def build_case(x):
        return tf.nn.convolution(x("2", 11, 3), x.add_weights(3, 3, 4), padding="SAME", dilations=2)

    assert freeze_graph(tmp_path, build_case).convert(to="tflite").ops == {
        "RESHAPE": 2,
        "CONV_2D": 1,
    }


def test_keras_layer_norm_and_gelu_are_recognized(tmp_path):
    def build_case(x):
        mean, variance = keras.ops.moments(y := x(2, 3, 8), [-1], keepdims=True)
        return keras.ops.gelu(
            (y - mean) * (tf.math.rsqrt(variance + 1e-3) * x.add_weights(8)), False
        )

    model = freeze_graph(tmp_path, build_case)
    ops = model.convert().ops
    assert (ops["LayerNormalization"], ops["Erf"], ops["ReduceMean"]) == (1, 1, 0)
    assert model.convert(to="tflite").ops["MEAN"] == 2


def test_resize_is_gathered_only_where_rounding_matters(tmp_path):
    def build_case(x):
        nearest = tf.compat.v1.image.resize_nearest_neighbor
        image = x(1, 49, 14, 2)
        return nearest(image, [7, 46]), nearest(image, [20, 28]), tf.image.resize(image, [7, 46])

    model = freeze_graph(tmp_path, build_case)
    assert model.convert().ops["Resize"] == 2
    assert model.convert(to="tflite").ops["RESIZE_NEAREST_NEIGHBOR"] == 1


@pytest.mark.parametrize(("shift", "selects"), [(9, 0), (8, 1)])
def test_negative_index_wrapping_is_removed_if_exact(tmp_path, shift, selects):
    def build_case(x):
        indices = x.add_ints("7", low=-8)
        return tf.gather(x.add_weights(9, 2), tf.where(indices < 0, indices + shift, indices))

    model = freeze_graph(tmp_path, build_case)
    assert model.convert().ops["Where"] == selects
    model.convert(to="tflite")


def test_repeat_after_reshape_becomes_resize(tmp_path):
    def build_case(x):
        return tf.repeat(tf.repeat(tf.reshape(x("2", 60), [-1, 3, 4, 5]), 2, 1), 3, 2)

    ops = freeze_graph(tmp_path, build_case).convert(to="tflite").ops
    assert ops == {"RESHAPE": 1, "RESIZE_NEAREST_NEIGHBOR": 1}


@pytest.mark.parametrize(("activation", "mul_count"), [("Tanh", 1), ("Exp", 2)])
def test_gated_update_with_bounded_candidate_needs_one_mul(tmp_path, activation, mul_count):
    def build_case(x):
        update = tf.sigmoid(x(2, 3))
        return update * x(2, 3) + (1 - update) * getattr(tf.raw_ops, activation)(x=x(2, 3))

    assert freeze_graph(tmp_path, build_case).convert().ops["Mul"] == mul_count


def test_instance_norm_is_one_circle_operator(tmp_path):
    def build_norms(x):
        first = build_instance_norm(
            x, x.add_weights(3), x.add_weights(3), image=x(1, 5, 6, 3) * x(3)
        )
        return build_instance_norm(x, x.add_weights(1, 1, 3), x.add_weights(3), (-3, -2), first)

    model, circle = freeze_graph(tmp_path, build_norms), tmp_path / "norms.circle"
    run_netfold(model.path, circle)
    ops = json.loads(run_netfold("info", circle, "--json").stdout)["by_operator"]
    assert ops == {"MUL": 1, "INSTANCE_NORM": 2}
    # onert has no CPU kernel for it, so convert the file to TFLite and check it in LiteRT.
    TfModel(circle, model.feed, model.expected).convert(to="tflite")


def test_fake_quantization_becomes_integer_kernels(tmp_path):
    def build_layers(x):
        fake = tf.quantization.fake_quant_with_min_max_args

        def build_layer(image):
            filters = fake(x.add_weights(2, 2, 3, 3), -1, 1, narrow_range=True)
            return fake(tf.nn.relu6(tf.nn.conv2d(image, filters, 1, "SAME")), 0, 6)

        return build_layer(tf.nn.max_pool2d(build_layer(fake(x(1, 4, 6, 3), -2, 2)), 2, 2, "VALID"))

    model = freeze_graph(tmp_path, build_layers)
    assert model.convert().ops["QuantizeLinear"] == 4
    ops = model.convert(to="tflite").ops
    assert ops == {"QUANTIZE": 1, "CONV_2D": 2, "MAX_POOL_2D": 1, "DEQUANTIZE": 1}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("build_case", "expected"),
    [
        ("joined_lstm", {"LSTM": 1, "Loop": 0}),
        ("stacked_grus", {"GRU": 2, "Loop": 0}),
        ("other_lstm", {"LSTM": 0, "Loop": 1}),
        ("mapped", {"Loop": 1, "Less": 0, "Add": 0, "ScatterND": 0}),
        ("filled_backwards", {"Loop": 1, "ScatterND": 1}),
        ("until_large", {"Loop": 1, "Add": 0}),
    ],
)
def test_loop_bookkeeping_is_removed(tmp_path, version, build_case, expected):
    ops = (
        freeze_graph(tmp_path, control_cases.GROUPS[f"control-{version}"][build_case]).convert().ops
    )
    assert {name: ops[name] for name in expected} == expected


@pytest.mark.parametrize("version", [1, 2])
def test_constant_condition_inlines_branch(tmp_path, version):
    def build_case(x):
        y, training = x(3), tf.compat.v1.placeholder_with_default(False, [])
        return tf.cond(training, lambda: tf.nn.dropout(y, 0.5), lambda: tf.tanh(y))

    assert freeze_graph(
        tmp_path, control_cases.use_control_flow_version(version, build_case)
    ).convert().ops == {"Tanh": 1}


@pytest.mark.parametrize("build_case", ["scanned", "grown", "joined", "nested_maps"])
def test_lists_convert_without_any_optimization(tmp_path, build_case):
    freeze_graph(tmp_path, control_cases.GROUPS["control-2"][build_case]).convert("--stop-after", 0)
