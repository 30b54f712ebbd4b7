"""RoiAlign in each output format, and in the evaluator."""

import pytest
from evaluation import evaluate_model
from lowering.cases import Case
from models import convert_model
from runtimes import assert_same_outputs, run_model

# Inside the image, smaller than a pixel, across each edge, and completely outside.
BOXES = [[1, 2, 11, 9], [3, 3, 3.4, 3.2], [-7, -5, 6, 4], [5, 4, 31, 27], [40, 40, 50, 50]]
IMAGES = [1, 0, 0, 1, 1]


def make_roi_align_case(attributes, opset=16, count=5, size="7,8"):
    counts = [count] if isinstance(count, int) else [5, 1]
    return Case(
        f"float[2,3,{size}] x, float[{count},4] boxes, int64[{count}] images",
        f"y = RoiAlign<output_height=2, output_width=3, {attributes}>(x, boxes, images)",
        feed=[{"boxes": BOXES[:n], "images": IMAGES[:n]} for n in counts],
        opset=opset,
    )


CASES = {
    "half-pixels": make_roi_align_case("sampling_ratio=2, spatial_scale=0.5"),
    "old-coordinates": make_roi_align_case("sampling_ratio=3, spatial_scale=0.5", opset=11),
    "a-sample-per-pixel": make_roi_align_case("spatial_scale=0.7"),
    "dynamic": make_roi_align_case("sampling_ratio=2, spatial_scale=0.5", count="n", size="h,w"),
    "dynamic-per-pixel": make_roi_align_case("spatial_scale=0.7", opset=11, count="n", size="h,w"),
}


@pytest.mark.parametrize("name", CASES)
def test_roi_align_on_every_route(tmp_path, name):
    case = CASES[name]
    assert "align-by-gathering" in case.check_conversion(tmp_path).fired
    result = case.check_conversion(tmp_path, to="onnx")
    assert result.ops == {"RoiAlign": 1}
    for feed in case.make_feeds(case.build_model()):
        assert_same_outputs(run_model(result.path, feed), evaluate_model(result.path, feed))


def test_half_pixels_need_gathers_before_opset_16(tmp_path):
    case = CASES["half-pixels"]
    model = case.build_model()
    result = convert_model(tmp_path, model, "--opset", 13, feeds=case.make_feeds(model))
    assert "RoiAlign" not in result.ops


def test_max_mode_passes_through_only_to_onnx(tmp_path):
    case = make_roi_align_case('mode="max"')
    assert case.check_conversion(tmp_path, to="onnx").ops == {"RoiAlign": 1}
    assert 'unsupported value "max"' in case.get_error(tmp_path)
