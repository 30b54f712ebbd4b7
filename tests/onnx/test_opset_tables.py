"""netfold's tables against every version of onnx.defs and ONNX Runtime's kernel registry."""

import re
from collections import defaultdict
from functools import cache
from itertools import pairwise

import onnx
import onnx.defs
import pytest
from onnxruntime.capi import _pybind_state as runtime_state
from support import ROOT

SOURCE_DIRECTORY = ROOT / "src" / "formats" / "onnx"
TYPE_NAMES = {
    f"{prefix}{bits}": f"tensor({name}{bits})"
    for prefix, name in (("I", "int"), ("U", "uint"))
    for bits in (4, 8, 16, 32, 64)
} | {
    "F16": "tensor(float16)",
    "BF16": "tensor(bfloat16)",
    "F32": "tensor(float)",
    "F64": "tensor(double)",
    "BOOL": "tensor(bool)",
    "STRING": "tensor(string)",
}
# The types that netfold never moves to an older opset.
RECENT_TYPE = re.compile(r"bfloat16|float[468]|int[24]\)")


def read_source(name):
    return (SOURCE_DIRECTORY / name).read_text()


def read_constant(name):
    return int(re.search(rf"\b{name} = (\d+)", read_source("schema.h"))[1])


def read_opset_array(name):
    """Returns an array of operators.c that has an opset per operator."""
    entries = re.search(rf"{name}\[ONNX_COUNT\] = \{{(.*?)\}}", read_source("operators.c"), re.S)[1]
    return {
        operator: int(opset) for operator, opset in re.findall(r"ONNX_(\w+)\] = (\d+)", entries)
    }


def read_operator_changes():
    """Returns the opsets that break, and those that extend, each operator of operators.def."""
    rows = re.findall(
        r"^OPERATOR\((\w+), +\d+, +([^,]+), +([^,]+),", read_source("operators.def"), re.M
    )
    return {
        name: [set(map(int, re.findall(r"AT\((\d+)\)", column))) for column in columns]
        for name, *columns in rows
    }


def read_written_types():
    """Yields (op, operator, types, later opset, later types) for each row of op_mappings.def."""
    macros = dict(re.findall(r"^#define (\w+) (.*)$", read_source("op_mapping.c"), re.M))

    def expand(text):
        return re.sub(r"\w+", lambda m: expand(macros[m[0]]) if m[0] in macros else m[0], text)

    rows = re.findall(
        r"^(?:WRITE\( (\w+), +(\w+)|DIRECT\((\w+), +(\w+), +\w+), +\w+, +(.*?)(?:,\s+WITH.*|,|\))$",
        read_source("op_mappings.def"),
        re.M,
    )
    assert rows
    for *names, columns in rows:
        if columns == "ANY":
            continue
        types, later_opset, later_types = [*expand(columns).split(","), "0", ""][:3]
        sets = [{TYPE_NAMES[n] for n in re.findall(r"T\((\w+)\)", s)} for s in (types, later_types)]
        yield *filter(None, names), sets[0], int(later_opset), sets[1]


@cache
def get_versions():
    """Returns the schemas of each standard operator, oldest first."""
    versions = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain:
            versions[schema.name].append(schema)
    return versions


def get_version_pairs():
    for versions in get_versions().values():
        for old, new in pairwise(versions):
            if new.since_version > read_constant("OLDEST_CHOSEN_OPSET"):
                yield old, new


def get_allowed_types(schema, parameter):
    for constraint in schema.type_constraints:
        if constraint.type_param_str == parameter.type_str:
            return set(constraint.allowed_type_strs)
    return {parameter.type_str}


def subtract_types(left, right):
    """Returns the types that some input or output has in schema `left` but not in `right`."""
    pairs = [
        *zip(left.inputs, right.inputs, strict=False),
        *zip(left.outputs, right.outputs, strict=False),
    ]
    return {t for a, b in pairs for t in get_allowed_types(left, a) - get_allowed_types(right, b)}


@cache
def get_cpu_kernels():
    kernels = defaultdict(list)
    for kernel in runtime_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            kernels[kernel.op_name].append(kernel)
    return kernels


def find_kernels(schema):
    """Returns the kernels of `schema`. An open version range matches only its first version."""
    return [
        kernel
        for kernel in get_cpu_kernels()[schema.name]
        for first, last in [kernel.version_range]
        if first == schema.since_version or first < schema.since_version <= last < 2**31 - 1
    ]


def test_newest_runtime_opset():
    schemas = runtime_state.get_all_operator_schema()
    newest = max(schema.since_version for schema in schemas if not schema.domain)
    assert read_constant("NEWEST_RUNTIME_OPSET") == newest


def test_changed_defaults_and_removed_types_are_breaking_changes():
    changes, removals = read_operator_changes(), {}
    for old, new in get_version_pairs():
        removed = subtract_types(old, new)
        if removed:
            assert all("int" in name for name in removed), new.name
            removals[new.name] = new.since_version
        changes_default = any(
            attribute.default_value != new.attributes[name].default_value
            for name, attribute in old.attributes.items()
            if name in new.attributes
        )
        if removed or changes_default:
            assert new.since_version in changes[new.name][0], (new.name, new.since_version)
    assert removals == read_opset_array("removed_in")


def test_added_types_are_listed():
    changes = read_operator_changes()
    unlisted = [
        (new.name, new.since_version)
        for old, new in get_version_pairs()
        if any(not RECENT_TYPE.search(name) for name in subtract_types(new, old))
        and new.since_version not in set.union(*changes[new.name])
    ]
    assert not unlisted


def test_first_opset_of_each_data_type():
    ranges = re.findall(r"\{(\d+), (\d+)\}", read_source("data_types.c"))
    first_opsets = defaultdict(lambda: onnx.defs.onnx_opset_version() + 1)
    for schema in (schema for versions in get_versions().values() for schema in versions):
        for name in {t for c in schema.type_constraints for t in c.allowed_type_strs}:
            first_opsets[name] = min(first_opsets[name], schema.since_version)
    for name, data_type in onnx.TensorProto.DataType.items()[1:]:
        listed = next(int(opset) for last, opset in ranges if data_type <= int(last))
        assert listed == first_opsets[f"tensor({name.lower()})"], name


def test_missing_kernels_are_listed():
    # ONNX Runtime runs a function through its definition, which these three cannot rely on.
    expected = {"Bernoulli": 22, "ReduceLogSumExp": 28, "Swish": 25}
    for old, new in get_version_pairs():
        is_function = new.has_function or new.has_context_dependent_function
        is_loadable = new.since_version <= read_constant("NEWEST_RUNTIME_OPSET")
        if is_loadable and find_kernels(old) and not find_kernels(new) and not is_function:
            expected[new.name] = new.since_version
    assert read_opset_array("missing_since") == expected


@pytest.mark.parametrize("row", list(read_written_types()), ids=lambda row: row[0])
def test_written_types_are_allowed_and_have_kernels(row):
    op, operator, types, later_opset, later_types = row
    if op in ("ONE_HOT", "RANDOM_UNIFORM", "RANDOM_NORMAL"):  # Lowering changes their operands.
        return
    # target_nodes.c rejects f64 for these three in opset 7.
    first_opset = 8 if op in ("MIN", "MAX", "MAX_POOL") else read_constant("OLDEST_OPSET")
    first_opset = max(first_opset, get_versions()[operator][0].since_version)
    unsupported = defaultdict(list)
    for opset in range(first_opset, read_constant("NEWEST_OPSET") + 1):
        schema = onnx.defs.get_schema(operator, opset)
        parameter = schema.inputs[1 if op == "SELECT" else 0]
        supported = get_allowed_types(schema, parameter)
        constraints = [kernel.type_constraints for kernel in find_kernels(schema)]
        if constraints and parameter.type_str in constraints[0]:
            registered = {name for entry in constraints for name in entry[parameter.type_str]}
            if "tensor(float)" in registered:  # ONNX Runtime inserts casts.
                registered.add("tensor(float16)")
            supported &= registered
        for name in (types | later_types if opset >= later_opset else types) - supported:
            unsupported[name].append(opset)
    assert not unsupported, dict(unsupported)
