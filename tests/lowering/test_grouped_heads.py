"""Grouped-query attention, whose heads share keys and values."""

import numpy as np
from lowering.cases import Case, make_case_test

RULE = "multiply-in-groups"


def make_attention_case(matmul, rules, repeat_axis=2, queries="n,6,h,4"):
    body = f"u = Unsqueeze(k, axis) e = Expand(u, repeats) r = Reshape(e, heads) {matmul}"
    repeats = [3 if axis == repeat_axis else 1 for axis in range(5)]
    constants = {"axis": [repeat_axis], "repeats": repeats, "heads": [0, 6, 4, -1]}
    if "scale" in body:
        constants["scale"] = np.float32(0.5)
    return Case(f"float[{queries}] q, float[n,2,4,w] k", body, rules=rules, constants=constants)


test_grouped_heads = make_case_test(
    {
        "plain": make_attention_case("y = MatMul(q, r)", RULE),
        "scaled": make_attention_case("s = Mul(r, scale) y = MatMul(q, s)", RULE),
        "repeated as a whole": make_attention_case("y = MatMul(q, r)", f"-{RULE}", repeat_axis=1),
        "one head of queries": make_attention_case(
            "y = MatMul(q, r)", f"-{RULE}", queries="n,1,h,4"
        ),
        "the copies are needed": make_attention_case("y = MatMul(q, r) y1 = Neg(r)", f"-{RULE}"),
    }
)
