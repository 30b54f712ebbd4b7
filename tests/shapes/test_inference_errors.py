"""An inference error names the parameter, the expected value and the actual value."""

import pytest
from support import run_netfold

GRAPH = """graph (%x: f32[2,3], %image: f32[1,6,4,4], %dynamic: f32[n,3]) {{
%pair: i64[2] = const [5,-2]
%five: i64[] = const [5]
%channels: f32[6] = const [1,1,1,1,1,1]
%scales: f32[4] = const [1,1,-2,1]
%start: f32[] = const [0]
%limit: f32[] = const [1e30]
%step: f32[] = const [2]
{node}
return %y
}}
"""

CASES = [
    ("%y = matmul %x, %x", "the contracted dimensions differ: 3 and 2"),
    ("%y = matmul %step, %x", "the first operand must have rank 1 or more, not 0"),
    ("%y = add %x, %five", "operand 2 is i64, but operand 1 is f32"),
    ("%y = concat %x, %image axis=0", "operand 2 has rank 4, but operand 1 has rank 2"),
    ("%y = reshape %x, %pair", "shape entry 1 must be at least -1, not -2"),
    ("%y = unsqueeze %x axes=[0,7]", "new axis 7 is out of range for rank 4"),
    ("%y = tile %x, %pair", "repeat count -2 of axis 1 is negative"),
    ("%y = clip %dynamic, %dynamic", "the bounds must be scalars, not of shape [n,3]"),
    ("%y, %i = top_k %x, %five axis=1 elem=i64", "k must be in [0, 3] on axis 1, not 5"),
    ('%y = einsum %x equation="abc->a"', 'the term "abc" has 3 axes, but its operand has rank 2'),
    ("%y = resize %image, %scales", "a scale must be positive and finite, not -2"),
    ("%y = depth_to_space %image size=2", "dimension 6 is not a multiple of the block factor 4"),
    ("%y = range %start, %limit, %step", "exceeds 2^56 (start 0, limit 1e+30, step 2)"),
    (
        "%y = group_norm %image, %channels, %channels groups=4",
        "the channel count, 6, cannot be divided into 4 groups",
    ),
]


@pytest.mark.parametrize(("node", "message"), CASES)
def test_error_prints_the_values(tmp_path, node, message):
    source = tmp_path / "invalid.nf"
    source.write_text(GRAPH.format(node=node))
    assert message in run_netfold(source, tmp_path / "out.nf", status=1).stderr
