"""Checks the constants and tables in the source against the onnx package."""

import re
from itertools import pairwise

import onnx
import onnx.defs
from support import ROOT

DIRECTORY = ROOT / "src" / "formats" / "onnx"
SCHEMA = (DIRECTORY / "schema.h").read_text()
ROWS = re.findall(
    r"^OPERATOR\((\w+), +(\d+), +([^,]+), +([^,]+),",
    (DIRECTORY / "operators.def").read_text(),
    re.M,
)


def get_schema_history():
    """Returns the schemas of each standard operator, oldest first."""
    schemas = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain:
            schemas.setdefault(schema.name, []).append(schema)
    return schemas


def test_field_numbers_match_proto():
    blocks = re.findall(r"enum \{ /\* ([\w.]+) \*/(.*?)\}", SCHEMA, re.S)
    assert len(blocks) > 10
    for message, entries in blocks:
        outer, _, inner = message.partition(".")
        descriptor = getattr(onnx, outer).DESCRIPTOR
        if inner in descriptor.enum_types_by_name:
            members = descriptor.enum_types_by_name[inner].values
        else:
            members = (descriptor.nested_types_by_name[inner] if inner else descriptor).fields
        numbers = {member.name.upper(): member.number for member in members}
        for name, number in re.findall(r"[A-Z]+_(\w+) = (\d+)", entries):
            assert numbers[name] == int(number), f"{message}.{name}"


def test_newest_opset_matches_package():
    assert f"NEWEST_OPSET = {onnx.defs.onnx_opset_version()}," in SCHEMA


def test_every_operator_is_listed_in_order():
    assert [row[0] for row in ROWS] == sorted(get_schema_history())


def test_every_change_of_signature_is_listed():
    def get_signature(schema):
        operands = [(operand.option, len(schema.outputs)) for operand in schema.inputs]
        return operands, sorted(schema.attributes), schema.deprecated

    schemas = get_schema_history()
    for name, since, breaks, extends in ROWS:
        versions = schemas[name]
        assert int(since) in [
            schema.since_version for schema in versions if schema.since_version <= 7
        ] + [versions[0].since_version], name
        listed = set(map(int, re.findall(r"AT\((\d+)\)", breaks + extends)))
        changed = {
            new.since_version
            for old, new in pairwise(versions)
            if get_signature(old) != get_signature(new) and new.since_version > 7
        }
        assert changed <= listed <= {schema.since_version for schema in versions}, name
