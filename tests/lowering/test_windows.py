"""Convolutions, pools and resizes: fixed cases, and random attributes at every rank."""

import numpy as np
import pytest
from lowering.cases import Case, make_case_test
from models import make_weights

# The interface is channels-last, so that the result needs no transposes for it.
IMAGE = "float[1,8,8,4] i"


def make_image_case(body, ops=None, rules="", inputs=IMAGE, **constants):
    """`body` computes r from x."""
    text = f"x = Transpose<perm=[0,3,1,2]>(i) {body} y = Transpose<perm=[0,2,3,1]>(r)"
    return Case(inputs, text, ops, rules, constants)


K = make_weights(6, 4, 3, 3)
UPSAMPLE_SCALES = np.float32([1, 1, 2, 2])

test_convolutions = make_case_test(
    {
        "same": make_image_case(
            "c = Conv<pads=[1,1,1,1]>(x, k, b) r = Relu(c)",
            "CONV_2D",
            "fuse-activation -pad-before-conv",
            k=K,
            b=make_weights(6),
        ),
        "strided same": make_image_case(
            "r = Conv<pads=[0,0,1,1], strides=[2,2]>(x, k)", "CONV_2D", k=K
        ),
        "strided, padded in front": make_image_case(
            "r = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k)", "PAD CONV_2D", "pad-before-conv", k=K
        ),
        "an odd size makes that same": make_image_case(
            "r = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k)",
            "CONV_2D",
            inputs="float[1,9,9,4] i",
            k=K,
        ),
        "depthwise": make_image_case(
            "r = Conv<group=4, dilations=[2,2]>(x, k)",
            "DEPTHWISE_CONV_2D",
            k=make_weights(8, 1, 3, 3),
        ),
        "grouped": make_image_case(
            "r = Conv<group=2>(x, k)", "CONV_2D", "-convolve-each-group", k=make_weights(6, 2, 3, 3)
        ),
        "the unclamped value is used too": make_image_case(
            "c = Conv(x, k) a = Relu(c) r = Mul(a, c)", "CONV_2D RELU MUL", "-fuse-activation", k=K
        ),
        "only the shape of the unclamped value is used": Case(
            "float[1,4,h,w] x",
            "c = Conv<strides=[2,2]>(x, k) y = Relu(c) y1 = Shape(c)",
            rules="fuse-activation",
            constants={"k": K},
        ),
        "along a line": Case(
            "float[n,2,w] x",
            "y = Conv(x, k)",
            rules="slide-in-two-dimensions",
            constants={"k": make_weights(3, 2, 3)},
        ),
        "transposed": make_image_case(
            "r = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, k, b)",
            "TRANSPOSE_CONV",
            "-crop-after-conv-transpose -conv-transpose-as-conv",
            k=make_weights(4, 3, 4, 4),
            b=make_weights(3),
        ),
        "transposed and cropped": make_image_case(
            "r = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, k)",
            "TRANSPOSE_CONV SLICE",
            "crop-after-conv-transpose",
            k=make_weights(4, 3, 3, 3),
        ),
        "transposed in groups": make_image_case(
            "r = ConvTranspose<strides=[2,2], group=2>(x, k)",
            "SPLIT TRANSPOSE_CONV*2 CONCATENATION",
            "convolve-each-group",
            k=make_weights(4, 3, 3, 3),
        ),
        "transposed and dilated": make_image_case(
            "r = ConvTranspose<dilations=[2,2]>(x, k)",
            rules="conv-transpose-as-conv",
            k=make_weights(4, 3, 3, 3),
        ),
    }
)

WINDOW = "kernel_shape=[3,3], strides=[2,2]"

test_pools = make_case_test(
    {
        "ceiling that is same": make_image_case(
            f"r = MaxPool<{WINDOW}, ceil_mode=1>(x)", "MAX_POOL_2D", "-pad-before-max-pool"
        ),
        "padding is never the maximum": make_image_case(
            f"r = MaxPool<{WINDOW}, pads=[1,1,1,1]>(x)", "PADV2 MAX_POOL_2D", "pad-before-max-pool"
        ),
        "zero padding after a relu": make_image_case(
            f"c = Conv(x, k) a = Relu(c) r = MaxPool<{WINDOW}, pads=[1,1,1,1]>(a)",
            "CONV_2D PAD MAX_POOL_2D",
            k=K,
        ),
        "and after a padded layer": make_image_case(
            f"c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k) a = Relu(c)"
            f" r = MaxPool<{WINDOW}, pads=[1,1,1,1]>(a)",
            "PAD*2 CONV_2D MAX_POOL_2D",
            k=K,
        ),
        "average without the padding": make_image_case(
            "r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
            "AVERAGE_POOL_2D",
            "-pad-before-avg-pool",
        ),
        "average with the padding": make_image_case(
            "r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
            "PAD AVERAGE_POOL_2D",
            "pad-before-avg-pool",
        ),
        "dilated": make_image_case(
            "r = MaxPool<kernel_shape=[2,2], dilations=[2,3]>(x)", rules="pool-dilated-taps"
        ),
        "of a volume": Case(
            "float[n,2,4,h,6] x",
            "y = MaxPool<kernel_shape=[2,3,2]>(x)",
            rules="pool-planes-then-depth",
        ),
    }
)

test_resizes = make_case_test(
    {
        "nearest": make_image_case(
            'r = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)',
            "RESIZE_NEAREST_NEIGHBOR",
            "-resize-by-gathering",
            s=UPSAMPLE_SCALES,
        ),
        "nearest, as ONNX has it by default": make_image_case(
            "r = Resize(x, , s)", "RESIZE_NEAREST_NEIGHBOR", s=UPSAMPLE_SCALES
        ),
        "nearest, of any size": make_image_case(
            "r = Resize(x, , s)",
            rules="-resize-by-gathering",
            inputs="float[1,h,w,4] i",
            s=UPSAMPLE_SCALES,
        ),
        "bilinear": make_image_case(
            'r = Resize<mode="linear">(x, , s)', "RESIZE_BILINEAR", s=UPSAMPLE_SCALES
        ),
        "aligned corners": make_image_case(
            'r = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , s)',
            "RESIZE_BILINEAR",
            s=[1, 4, 11, 5],
        ),
        "cubic": make_image_case(
            'r = Resize<mode="cubic">(x, , s)', rules="resize-by-gathering", s=UPSAMPLE_SCALES
        ),
        "along a line": Case(
            "float[n,3,w] x",
            'y = Resize<mode="linear">(x, , s)',
            rules="resize-as-image -resize-by-gathering",
            constants={"s": UPSAMPLE_SCALES[:3]},
        ),
        "to the size of another input": Case(
            "float[1,2,4,5] x, float[1,2,h,w] z",
            's = Shape(z) y = Resize<mode="linear",'
            ' coordinate_transformation_mode="pytorch_half_pixel">(x, , , s)',
            rules="resize-from-half-pixels -resize-by-gathering",
            sizes=({"h": 1, "w": 9}, {"h": 8, "w": 3}),
        ),
    }
)


@pytest.mark.parametrize(
    ("coordinates", "rounding"),
    [
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_ceil"),
        ("half_pixel", "round_prefer_floor"),
        ("align_corners", "round_prefer_ceil"),
    ],
)
def test_nearest_resize_selects_same_element_at_ties(tmp_path, coordinates, rounding):
    sizes = range(2, 50)
    mode = format_attributes(coordinate_transformation_mode=coordinates, nearest_mode=rounding)
    resizes = " ".join(f"r{size} = Resize{mode}(x, , , s{size})" for size in sizes)
    Case(
        "float[1,1,14,1] x",
        f"{resizes} y = Concat<axis=2>({', '.join(f'r{size}' for size in sizes)})",
        constants={f"s{size}": [1, 1, size, 1] for size in sizes},
    ).check_conversion(tmp_path)


def format_attributes(**attributes):
    def format_value(value):
        return f'"{value}"' if isinstance(value, str) else str(np.asarray(value).tolist())

    return (
        "<" + ", ".join(f"{name}={format_value(value)}" for name, value in attributes.items()) + ">"
    )


def draw_input(rng, channels, rank):
    sizes = [rng.choice([1, 2, "n"]), channels]
    sizes += [rng.choice([7, 8, 9, "h", "w"]) for _ in range(rank)]
    return f"float[{','.join(map(str, sizes))}] x"


def draw_window(rng, rank):
    window = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": window, "strides": rng.integers(1, 4, rank)}
    if rng.random() < 0.25:
        attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER"])
        attributes["strides"] = np.minimum(attributes["strides"], window)
        return attributes
    if rng.random() < 0.3:
        attributes["dilations"] = rng.integers(1, 3, rank)
    return attributes | {"pads": rng.integers(0, np.tile(window, 2))}


def draw_conv_case(rng):
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 6])
    inputs, outputs = rng.integers(1, 3, 2)
    attributes = draw_window(rng, rank) | {"group": groups}
    operator, shape = "Conv", (groups * outputs, inputs)
    if rng.random() < 0.5:
        operator, shape = "ConvTranspose", (groups * inputs, outputs)
        if "pads" in attributes:
            attributes["output_padding"] = rng.integers(0, attributes["strides"])
    return Case(
        draw_input(rng, groups * inputs, rank),
        f"y = {operator}{format_attributes(**attributes)}(x, k, b)",
        constants={
            "k": make_weights(*shape, *attributes["kernel_shape"]),
            "b": make_weights(groups * outputs),
        },
    )


def draw_pool_case(rng):
    rank = rng.choice([1, 2, 2, 3])
    attributes = draw_window(rng, rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = rng.integers(2)
    operator = rng.choice(["MaxPool", "AveragePool"])
    if operator == "AveragePool":
        attributes["count_include_pad"] = rng.integers(2)
    return Case(
        draw_input(rng, 2, rank), f"y = {operator}{format_attributes(**attributes)}(x)", opset=22
    )


def draw_resize_case(rng):
    mode = rng.choice(["nearest", "linear", "cubic"], p=[0.5, 0.4, 0.1])
    rank = 2 if mode == "cubic" else rng.choice([1, 2, 2, 3] if mode == "nearest" else [2, 2, 3])
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": rng.choice(
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        ),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    if rng.random() < 0.5:
        operands, values = "x, , s", rng.choice(np.float32([0.5, 1.5, 2, 2, 3, 4]), rank)
    else:
        operands, values = "x, , , s", rng.choice([1, 4, 5, 14, 16, 21], rank)
    attributes["axes"] = np.arange(2, 2 + rank)
    return Case(
        draw_input(rng, 2, rank),
        f"y = Resize{format_attributes(**attributes)}({operands})",
        constants={"s": values},
    )


def draw_grid_sample_case(rng):
    mode = rng.choice(["nearest", "linear", "cubic"])
    rank = 2 if mode == "cubic" else rng.choice([2, 3])
    attributes = {
        "mode": mode,
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.integers(2),
    }
    batch, size = rng.choice([1, "n"]), rng.choice([5, "h"])
    return Case(
        f"float[{batch},2,{size}{',4' * (rank - 1)}] x, float[{batch}{',3' * rank},{rank}] g",
        f"y = GridSample{format_attributes(**attributes)}(x, g)",
        rules="sample-by-gathering",
    )


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize(
    "draw_case", [draw_conv_case, draw_pool_case, draw_resize_case, draw_grid_sample_case]
)
def test_random_attributes(tmp_path, draw_case, seed):
    draw_case(np.random.default_rng(seed)).check_conversion(tmp_path)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("border", ["zeros", "border"])
def test_grid_sample_with_infinities(tmp_path, mode, border):
    finite = make_weights(1, 1, 5, 5)
    infinite_border = np.where([1, 0, 0, 0, 1], np.inf, finite)
    extreme_points = [[c, 0.1] for c in (np.inf, -np.inf, np.nan, 1e3)]
    outside = [[c, 0.1] for c in (-3, 3, 1e3, -50)]
    feeds = [{"x": finite, "g": [[extreme_points]]}, {"x": infinite_border, "g": [[outside]]}]
    Case(
        "float[1,1,5,5] x, float[1,1,4,2] g",
        f"y = GridSample{format_attributes(mode=mode, padding_mode=border)}(x, g)",
        feed=feeds if border == "zeros" else feeds[:1],
    ).check_conversion(tmp_path)
