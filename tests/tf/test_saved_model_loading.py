"""A SavedModel is loaded as TensorFlow loads it: by tags, with its main op and its checksums."""

import numpy as np
import pytest
from models import make_weights
from support import run_netfold
from tf.graphs import TfModel, create_session, tf

FEED = make_weights(3)


def save_model(directory, tag_sets=(["serve"],), build_main_op=None, size=3):
    """Each graph computes (x * w[:3] + v) * (its index + 1)."""
    v1 = tf.compat.v1
    builder = v1.saved_model.Builder(str(directory))
    for index, tags in enumerate(tag_sets):
        with tf.Graph().as_default() as graph, create_session(graph) as tf_session:
            x = v1.placeholder("float", [3])
            w = v1.Variable(make_weights(size), name="w", use_resource=True)
            v = v1.Variable(make_weights(3, seed=1), name="v", use_resource=False)
            signature = v1.saved_model.predict_signature_def(
                {"x": x}, {"y": (x * w[:3] + v) * (index + 1.0)}
            )
            tf_session.run(v1.global_variables_initializer())
            arguments = {
                "signature_def_map": {"serving_default": signature, "spare": signature},
                "main_op": build_main_op and tf.group(build_main_op(w, v)),
            }
            if index:
                builder.add_meta_graph(tags, **arguments)
            else:
                builder.add_meta_graph_and_variables(tf_session, tags, **arguments)
    builder.save()
    return directory


def load_sample(directory, tags=("serve",)):
    with tf.Graph().as_default() as graph, create_session(graph) as tf_session:
        loaded = tf.compat.v1.saved_model.load(tf_session, tags, str(directory))
        signature = loaded.signature_def["serving_default"]
        y = tf_session.run(signature.outputs["y"].name, {signature.inputs["x"].name: FEED})
    return TfModel(directory, {"x": FEED}, {"y": y})


@pytest.mark.parametrize("tags", [["serve"], ["serve", "tpu"]])
def test_graph_is_chosen_by_its_tags(tmp_path, tags):
    others = [["train"], ["serve", "gpu"]] if tags == ["serve"] else [["train"]]
    load_sample(save_model(tmp_path / "model", [*others, tags]), tags).convert()


MAIN_OPS = {
    "constant": lambda w, v: w.assign([1.0, 2.0, 3.0]),
    "from-saved-values": lambda w, v: w.assign(w * 2 + v),
    "both-kinds": lambda w, v: [w.assign(w * 2), tf.compat.v1.assign(v, v - 1)],
    "no-assignment": lambda w, v: w.read_value(),
}


@pytest.mark.parametrize("name", MAIN_OPS)
def test_main_op_assignments_apply(tmp_path, name):
    load_sample(save_model(tmp_path / "model", build_main_op=MAIN_OPS[name])).convert()


@pytest.mark.parametrize(
    "build_main_op",
    [
        lambda w, v: w.assign_add(FEED),
        lambda w, v: w.assign(tf.random.uniform([3])),
        lambda w, v: [w.assign(FEED), w.assign(-FEED)],
        lambda w, v: [w.assign(v), tf.compat.v1.assign(v, FEED)],
        lambda w, v: tf.cond(w[0] > 0, lambda: w.assign(FEED), lambda: w.assign(-FEED)),
    ],
)
def test_other_main_ops_are_rejected(tmp_path, build_main_op):
    directory = save_model(tmp_path / "model", build_main_op=build_main_op)
    assert "main op" in run_netfold(directory, tmp_path / "out.onnx", status=1).stderr


@pytest.mark.parametrize(
    ("name", "size", "offset", "message"),
    [
        ("variables.data-00000-of-00001", 3, 1, "is corrupt"),
        ("variables.data-00000-of-00001", 300_001, -2, "is corrupt"),
        ("variables.index", 3, 20, "damaged"),
    ],
)
def test_checksums_are_verified(tmp_path, name, size, offset, message):
    directory = save_model(tmp_path / "model", size=size)
    load_sample(directory).convert()
    path = directory / "variables" / name
    content = np.fromfile(path, np.uint8)
    content[offset] ^= 1
    content.tofile(path)
    assert message in run_netfold(directory, tmp_path / "out.onnx", status=1).stderr


def test_dropped_signatures_and_assets_are_reported(tmp_path):
    directory = save_model(tmp_path / "model")
    (directory / "assets.extra").mkdir()
    (directory / "assets.extra" / "labels.txt").write_text("cat\n")
    process = run_netfold(directory, tmp_path / "out.onnx")
    assert all(name in process.stdout + process.stderr for name in ("spare", "labels.txt"))
