"""SavedModels from TensorFlow 1, TensorFlow 2 and Keras."""

import shutil

import numpy as np
import pytest
from models import make_weights
from support import run_netfold
from tf.graphs import FORMATS, TfModel, create_session, keras, tf


def test_tensorflow_1_with_both_kinds_of_variable(tmp_path):
    v1, feed = tf.compat.v1, make_weights(2, 3)
    with tf.Graph().as_default() as graph, create_session(graph) as tf_session:
        x = v1.placeholder("float", [None, 3])
        matrix = v1.Variable(make_weights(3, 4), use_resource=False)
        y = tf.tanh(x @ matrix + v1.Variable(make_weights(4), use_resource=True))
        tf_session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(tf_session, str(tmp_path / "model"), {"in": x}, {"out": y})
        expected = {"out": tf_session.run(y, {x: feed})}
    TfModel(tmp_path / "model", {"in": feed}, expected).convert(to="tflite")


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """A module with variables, a called function, two pure signatures and a stateful one."""
    model = tf.Module()
    model.table, model.calls = tf.Variable(make_weights(5, 3)), tf.Variable(0.0)
    scale = tf.function(lambda x: x * tf.reduce_sum(model.table, 0), autograph=False)

    def make_signature(function, *shape, dtype="float"):
        spec = tf.TensorSpec(shape, dtype, "x")
        return tf.function(function, autograph=False).get_concrete_function(spec)

    signatures = {
        "serving_default": make_signature(
            lambda x: {"once": scale(x), "twice": scale(scale(x))}, None, 3
        ),
        "look_up": make_signature(lambda x: {"rows": tf.gather(model.table, x)}, 2, dtype="int32"),
        "count": make_signature(lambda x: {"total": model.calls.assign_add(x)}),
    }
    directory = tmp_path_factory.mktemp("module") / "model"
    tf.saved_model.save(model, str(directory), signatures)

    def make_sample(name, x):
        results = signatures[name](tf.constant(x))
        return TfModel(directory, {"x": x}, {key: value.numpy() for key, value in results.items()})

    return make_sample("serving_default", make_weights(4, 3)), make_sample(
        "look_up", np.int32([4, 1])
    )


@pytest.mark.parametrize("to", FORMATS)
def test_each_signature_is_converted(module, to):
    default, look_up = module
    default.convert(to=to)
    look_up.convert("--signature", "look_up", "--verify", to=to)


def test_unknown_or_stateful_signature_is_reported(module, tmp_path):
    directory, out = module[0].path, tmp_path / "out.onnx"
    assert "look_up" in run_netfold(directory, out, "--signature", "lookup", status=2).stderr
    assert (
        "changes a variable" in run_netfold(directory, out, "--signature", "count", status=1).stderr
    )


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
@pytest.mark.parametrize(
    "corrupt", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x" * 9)]
)
def test_corrupt_variable_files_are_reported(module, tmp_path, name, corrupt):
    directory = shutil.copytree(module[0].path, tmp_path / "model")
    corrupt(directory / "variables" / name)
    assert "variables" in run_netfold(directory, tmp_path / "out.onnx", status=1).stderr


def test_keras_recurrent_layers(tmp_path):
    layers, initializers = keras.layers, {"bias_initializer": "random_normal"}
    x = keras.Input((None, 5), name="x")
    y = layers.LSTM(4, return_sequences=True, go_backwards=True, **initializers)(x)
    y = layers.GRU(3, return_sequences=True, **initializers)(y)
    model = keras.Model(x, layers.SimpleRNN(2, **initializers)(y))
    model.export(str(tmp_path / "model"), verbose=False)
    feed = make_weights(2, 6, 5)
    sample = TfModel(tmp_path / "model", {"x": feed}, {"output_0": model(feed).numpy()})
    ops = sample.convert().ops
    assert [ops[name] for name in ["LSTM", "GRU", "RNN", "Loop"]] == [1, 1, 1, 0]
    sample.convert(to="tflite")
