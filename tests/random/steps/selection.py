"""Data-dependent dimensions that are 0 on the last sample, as in a frame without detections."""

import numpy as np

from ..generator import register_step
from ..graph import EDGE_SAMPLE, op, require


@register_step("fi", weight=4)
def select_rows(m, x):
    axis = m.choose([0, 0, m.choose_axis(x)])
    sizes = [value.shape[axis] for value in x.values]
    require(len(sizes) > EDGE_SAMPLE and min(sizes[:EDGE_SAMPLE]) > 1)
    # The counts of the first two samples differ, which marks the axis as dynamic.
    counts = [sizes[0], m.choose(n for n in range(1, sizes[1] + 1) if n != sizes[0]), 0]
    scores = [
        np.float32(m.shuffle(np.arange(size) < count))
        for size, count in zip(sizes, counts, strict=True)
    ]
    passed = op.greater(m.add_input(scores, [x.shape[axis]]), 0.5)
    return op.gather(x, op.squeeze(op.find_nonzero(passed), axis=1), axis=axis)
