"""The factors and statistics of ONNX operators keep their range when they are canonicalized."""

import pytest
from models import make_weights
from rules.cases import op
from rules.test_merge_guard import (
    IMAGE,
    check_conversion,
    half,
    make_case,
    make_filled,
    make_sample,
)

# fmt: off
CASES = [
    make_case("alpha-overflows", lambda x: op.Gemm(x, make_weights(4, 3) * 1e30, alpha=1e12),
        make_sample(0, 1e-20)),
    make_case("alpha-underflows", lambda x: op.Gemm(x, half(make_weights(4, 3) * 1e4), alpha=1e-8),
        make_sample(0, 1e4, dtype=half)),
    make_case("beta-overflows", lambda x: op.Gemm(x, half(make_weights(4, 3)),
        half(make_weights(3) / 100),
        beta=1e6), make_sample(0, 1, dtype=half)),
    make_case("wide-statistics", lambda x: op.BatchNormalization(
        x, make_filled(1, half), make_filled(0, half), make_filled(0), make_filled(1e6)),
        make_sample(0, 1e3, IMAGE, half)),
]
# fmt: on


@pytest.mark.parametrize("to", ["onnx", "tflite"])
@pytest.mark.parametrize(("function", "x"), CASES)
def test_attribute_keeps_its_range(tmp_path, function, x, to):
    check_conversion(tmp_path, function, x, to)


def test_safe_float16_alpha_is_folded(tmp_path):
    def scale_product(x):
        return op.Gemm(x, half(make_weights(4, 3)), alpha=0.5) * half(3)

    result = check_conversion(tmp_path, scale_product, make_sample(0, 1, dtype=half), "onnx")
    assert result.ops == {"MatMul": 1}
