"""Generators of large graphs in the text form. Each takes an approximate node count."""

IMAGE = "f32[2,3,4,5]"
POINTWISE = "groups=1 filter=[0,1,2,3] strides=[1,1] dilations=[1,1] pads=[0,0,0,0]"


def format_graph(lines, returned, inputs=f"%v0: {IMAGE}"):
    return "\n".join([f"graph main({inputs}) {{", *lines, f"return {returned}", "}\n"])


def format_names(prefix, count, suffix=""):
    return ", ".join(f"%{prefix}{i}{suffix}" for i in range(count))


def make_chain_generator(block, head="", **options):
    """Returns a generator that repeats `block`, which computes %v{j} from %v{i}."""

    def generate_graph(node_count):
        count = node_count // len(block.splitlines())
        lines = [block.format(i=i, j=i + 1, pointwise=POINTWISE) for i in range(count)]
        return format_graph([head, *lines], f"%v{count}", **options)

    return generate_graph


def make_fan_out_generator(block, join="add_n {}", head="", **options):
    """Returns a generator that repeats `block` (%v0 to %b{i}), and joins or returns all results."""

    def generate_graph(node_count):
        count = node_count // len(block.splitlines())
        lines = [head.format(n=count), *(block.format(i=i, j=i + 1) for i in range(count))]
        if not join:
            return format_graph(lines, format_names("b", count), **options)
        return format_graph(
            [*lines, "%y = " + join.format(format_names("b", count))], "%y", **options
        )

    return generate_graph


def generate_inputs(node_count):
    lines = [f"%b{i} = tanh %x{i}" for i in range(node_count)]
    return format_graph(
        lines, format_names("b", node_count), format_names("x", node_count, ": f32[n,3]")
    )


def generate_split(node_count):
    lines = [f"{format_names('p', node_count)} = split %v0 axis=0"]
    lines += [f"%b{i} = tanh %p{i}" for i in range(node_count)]
    return format_graph(
        [*lines, f"%y = concat {format_names('b', node_count)} axis=1"],
        "%y",
        f"%v0: f32[{node_count},3]",
    )


def generate_captures(node_count):
    lines = [f"%b{i} = leaky_relu %v0 alpha={i + 2}" for i in range(node_count)]
    ports, values = format_names("b", node_count, f": {IMAGE}"), format_names("b", node_count)
    lines += [f"%y = if %c, {values} captures={node_count} {{"]
    lines += [f"graph ({ports}) {{\n%s = add_n {values}\nreturn %s\n}}"]
    lines += [f"graph ({ports}) {{\n%s = tanh %b0\nreturn %s\n}}\n}}"]
    return format_graph(lines, "%y", f"%v0: {IMAGE}, %c: bool[]")


def generate_loop(node_count):
    """Returns a loop in which every second loop-carried variable is unused."""
    lines = [f"%b{i} = leaky_relu %v0 alpha={i + 2}" for i in range(node_count // 2)]
    count = len(lines)
    lines += [f"{format_names('r', count)} = loop %n, _, {format_names('b', count)} {{"]
    lines += [f"graph (%i: i64[], %c: bool[], {format_names('s', count, f': {IMAGE}')}) {{"]
    lines += [
        *(f"%t{i} = tanh %s{i}" for i in range(count)),
        f"return %c, {format_names('t', count)}",
    ]
    used = ", ".join(f"%r{i}" for i in range(0, count, 2))
    return format_graph([*lines, "}\n}"], used, f"%v0: {IMAGE}, %n: i64[]")


GRAPHS = {
    "deep": make_chain_generator(
        """%a{i} = transpose %v{i} perm=[0,2,3,1]
        %b{i} = tanh %a{i}
        %c{i} = transpose %b{i} perm=[0,3,1,2]
        %v{j} = add %v{i}, %c{i}"""
    ),
    "constants": make_chain_generator(
        "%k{i}: f32[5] = const [{i},1,2,3,4]\n%a{i} = add %v{i}, %k{i}\n%v{j} = tanh %a{i}"
    ),
    "sums": make_chain_generator("%k{i}: f32[5] = const [{i},1,2,3,4]\n%v{j} = add %v{i}, %k{i}"),
    "one constant": make_chain_generator(
        "%a{i} = mul %v{i}, %k\n%v{j} = tanh %a{i}", "%k: f32[5] = const [1,2,3,4,5]"
    ),
    "folding": make_chain_generator("%v{j} = sin %v{i}", "%v0: f32[2] = const [1,2]", inputs=""),
    "identities": make_chain_generator("%v{j} = identity %v{i}"),
    "transposes": make_chain_generator("%v{j} = transpose %v{i} perm=[1,2,3,0]"),
    "growing": make_chain_generator("%v{j} = concat %v{i}, %v0 axis=0"),
    "convolutions": make_chain_generator(
        """%w{i}: f32[3,3,1,1] = const [{i},1,2,3,4,5,6,7,8]
        %a{i} = conv %v{i}, %w{i} {pointwise}
        %b{i} = relu %a{i}
        %v{j} = add %b{i}, %v{i}"""
    ),
    "sizes": make_chain_generator(
        """%s{i} = shape %v{i} elem=i64
        %a{i} = reshape %v{i}, %flat
        %b{i} = softmax %a{i} axes=[1]
        %v{j} = reshape %b{i}, %s{i}""",
        "%flat: i64[2] = const [-1,4]",
        inputs="%v0: f32[n,m,4]",
    ),
    "quantized": make_chain_generator(
        """%q{i} = quantize %v{i}, %s, %z elem=i8
        %d{i} = dequantize %q{i}, %s, %z
        %v{j} = add %d{i}, %d{i}""",
        "%s: f32[] = const 0.5\n%z: i8[] = const 1",
    ),
    "branches": make_chain_generator(
        """%v{j} = if %c, %v{i} captures=1 {{
        graph (%a: f32[3]) {{ \n%b = tanh %a\nreturn %b\n}}
        graph (%a: f32[3]) {{ \n%b = sin %a\nreturn %b\n}}\n}}""",
        inputs="%v0: f32[3], %c: bool[]",
    ),
    "wide": make_fan_out_generator(
        "%a{i} = transpose %v0 perm=[0,2,3,1]\n%b{i} = leaky_relu %a{i} alpha={j}"
    ),
    "joined": make_fan_out_generator("%b{i} = leaky_relu %v0 alpha={j}", "concat {} axis=1"),
    "outputs": make_fan_out_generator("%b{i} = leaky_relu %v0 alpha={j}", None),
    "duplicates": make_fan_out_generator("%b{i} = tanh %v0", None),
    "products": make_fan_out_generator(
        "%w{i}: f32[5,2] = const [{i},1,2,3,4,5,6,7,8,9]\n%b{i} = matmul %v0, %w{i}"
    ),
    "rows": make_fan_out_generator(
        "%k{i}: i64[] = const {i}\n%a{i} = gather %v0, %k{i} axis=0\n%b{i} = tanh %a{i}",
        inputs="%v0: f32[1000000,3]",
    ),
    "slices": make_fan_out_generator(
        """%s{i}: i64[1] = const {i}\n%e{i}: i64[1] = const {j}
        %b{i} = slice %v0, %s{i}, %e{i}, %one axes=[0]""",
        "concat {} axis=1",
        "%one: i64[1] = const 1",
        inputs="%v0: f32[1000000,3]",
    ),
    "inputs": generate_inputs,
    "split": generate_split,
    "captures": generate_captures,
    "carried": generate_loop,
}


def generate_graph_def(node_count):
    """Returns a text GraphDef: a chain with constants, whose values are all summed by one node."""

    def format_node(name, op, *operands, attributes='attr { key: "T" value { type: DT_FLOAT } }'):
        sources = " ".join(f'input: "{operand}"' for operand in operands)
        return f'node {{ name: "{name}" op: "{op}" {sources} {attributes} }}'

    dtype = 'attr { key: "dtype" value { type: DT_FLOAT } }'
    shape = 'attr { key: "shape" value { shape { dim { size: 3 } } } }'
    lines, count = (
        [format_node("v0", "Placeholder", attributes=f"{dtype} {shape}")],
        node_count // 4,
    )
    for i in range(count):
        value = f'attr {{ key: "value" value {{ tensor {{ dtype: DT_FLOAT float_val: {i} }} }} }}'
        lines += [format_node(f"k{i}", "Const", attributes=f"{dtype} {value}")]
        lines += [
            format_node(f"a{i}", "AddV2", f"v{i}", f"k{i}"),
            format_node(f"b{i}", "Tanh", f"a{i}"),
        ]
        lines += [format_node(f"v{i + 1}", "Identity", f"b{i}", f"^a{i}")]
    return "\n".join(
        [format_node("y", "AddN", *(f"v{i + 1}" for i in range(count))), *reversed(lines)]
    )


# Each case: the generator, the source file's name, and the commands to run in sequence.
CASES = {
    name: (generate_graph, "in.nf", ["in.nf in.onnx --stop-after 0", "in.onnx out.tflite"])
    for name, generate_graph in GRAPHS.items()
}
for name in ("deep", "wide", "constants"):
    CASES[name][2].extend(
        [
            "in.nf in.tflite --stop-after 0",
            "in.tflite out.onnx --report page.html",
            "in.tflite out.tflite --target tflite-gpu --split pieces",
            "in.tflite out.nf",
        ]
    )
CASES["tensorflow"] = (generate_graph_def, "in.pbtxt", ["in.pbtxt out.onnx", "in.pbtxt out.tflite"])
