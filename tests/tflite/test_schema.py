"""netfold's operator, option and field numbers match the official schemas."""

import importlib
import re

import pytest
from ai_edge_litert import schema_py_generated as litert
from support import ROOT

DIRECTORY = ROOT / "src" / "formats" / "tflite"


def import_circle_module(name):
    return importlib.import_module(f"circle_schema.v0_10.circle.{name}")


def read_rows(file, macros):
    matches = re.findall(rf"^(?:{macros})\((.*)\)$", (DIRECTORY / file).read_text(), re.MULTILINE)
    return [[cell.strip().strip('"') for cell in row.split(",")] for row in matches]


def get_members(enumeration):
    return {name: code for name, code in vars(enumeration).items() if not name.startswith("_")}


def get_fields(table):
    """Returns the name and value type of each field by slot, from the generated builders."""
    module = litert if hasattr(litert, table) else import_circle_module(table)
    matches = {}

    class Recorder:
        def __getattr__(self, method):
            kind = method.removeprefix("Prepend").removesuffix("Slot")
            return lambda slot, *_: matches.update({slot: (self.field, kind)})

    recorder = Recorder()
    for name, function in vars(module).items():
        if name.startswith(f"{table}Add"):
            recorder.field = name.removeprefix(f"{table}Add")
            function(recorder, 0)
    return matches


def test_operator_codes_match_schema():
    actual = {row[0]: int(row[1]) for row in read_rows("builtins.def", "BUILTIN|DIRECT|FOREIGN")}
    expected = get_members(litert.BuiltinOperator)
    del expected["PLACEHOLDER_FOR_GREATER_OP_CODES"]
    assert {name: code for name, code in actual.items() if code >= 0} == expected
    extended = get_members(import_circle_module("BuiltinOperator").BuiltinOperator)
    assert all(actual[name] == code for name, code in extended.items() if code < 0)


LETTERS = {"Bool": "b", "Int8": "b", "Uint8": "b", "Int32": "ig", "Uint32": "ig", "Float32": "i"}
LETTERS |= {"Int64": "l", "UOffsetTRelative": "sBILG"}

# The fields whose schema names differ from netfold's names for them.
SYNONYMS = {
    "ACTIVATION": "FusedActivationFunction",
    "CELL_ACTIVATION": "FusedActivationFunction",
    "DILATION_D": "DilationDFactor",
    "DILATION_H": "DilationHFactor",
    "DILATION_W": "DilationWFactor",
    "WINDOW_H": "FilterHeight",
    "WINDOW_W": "FilterWidth",
    "MULTIPLIER": "DepthMultiplier",
    "BIAS_TYPE": "QuantizedBiasType",
    "KEEP_DIMS": "KeepNumDims",
    "ASYMMETRIC": "AsymmetricQuantizeInputs",
    "POWER_OF_TWO_SCALES": "PotScaleInt16",
    "HALF_PIXEL": "HalfPixelCenters",
    "AXES": "NewShape SqueezeDims",
    "AXIS": "SeqDim",
    "BATCH_DIMS": "BatchDim",
    "SHRINK_MASK": "ShrinkAxisMask",
    "COUNT": "NumSplits ValuesCount Num NumBits",
    "OPERAND_TYPE": "InDataType",
    "RESULT_TYPE": "OutDataType OutputType OutType",
    "SYMMETRIC": "Mode",
    "INTERLEAVED": "Mode",
    "TRANSPOSE_A": "AdjX",
    "TRANSPOSE_B": "AdjY",
    "SECOND_SEED": "Seed2",
    "PROJECTION_CLIP": "ProjClip",
    "BASIC_KERNEL": "KernelType",
    "TIME_MAJOR_BY_DEFAULT": "TimeMajor",
    "DIAGONAL": "DiagonalRecurrentTensors",
    "LOW": "Min",
    "HIGH": "Max",
}


@pytest.mark.parametrize("row", read_rows("options.def", "OPTIONS"), ids=lambda row: row[0])
def test_option_tables_match_schema(row):
    name, tag, letters, *meanings = row
    unions = [litert.BuiltinOptions, import_circle_module("BuiltinOptions").BuiltinOptions]
    if tag.startswith("SECOND"):
        unions, tag = [litert.BuiltinOptions2], tag.split()[-1]
    codes = [getattr(union, f"{name}Options", None) for union in unions]
    if codes == [None, None]:
        pytest.skip("it is newer than the circle-schema package")
    assert int(tag) in codes
    expected = get_fields(f"{name}Options")
    assert set(expected) == {slot for slot, letter in enumerate(letters) if letter != "-"}
    for slot, (field, kind) in expected.items():
        assert letters[slot] in LETTERS[kind], field
        meaning = meanings[slot] if slot < len(meanings) else "UNUSED"
        if meaning != "UNUSED":
            assert field in [meaning.title().replace("_", ""), *SYNONYMS.get(meaning, "").split()]


def test_each_operator_uses_its_option_table():
    named = {row[0].lower() for row in read_rows("options.def", "OPTIONS")}
    for name, _, table, *_ in read_rows("builtins.def", "BUILTIN|DIRECT|FOREIGN"):
        table_name = name.replace("_", "").lower()
        assert table_name not in named or table.lower() == table_name, name


SLOTS = {
    "Model": "MODEL VERSION:Version CODES:OperatorCodes SUBGRAPHS:Subgraphs BUFFERS:Buffers "
    "DESCRIPTION:Description METADATA:Metadata SIGNATURES:SignatureDefs",
    "OperatorCode": "CODE BYTE:DeprecatedBuiltinCode CUSTOM_NAME:CustomCode VERSION:Version "
    "WIDE:BuiltinCode",
    "SubGraph": "SUBGRAPH TENSORS:Tensors INPUTS:Inputs OUTPUTS:Outputs OPERATORS:Operators "
    "NAME:Name",
    "Tensor": "TENSOR SHAPE:Shape TYPE:Type BUFFER:Buffer NAME:Name QUANTIZATION:Quantization "
    "VARIABLE:IsVariable SPARSITY:Sparsity SIGNATURE:ShapeSignature HAS_RANK:HasRank "
    "VARIANTS:VariantTensors EXTERNAL_BUFFER:ExternalBuffer",
    "QuantizationParameters": "QUANTIZATION MIN:Min MAX:Max SCALES:Scale ZERO_POINTS:ZeroPoint "
    "SCHEME_TAG:DetailsType SCHEME:Details AXIS:QuantizedDimension",
    "Operator": "OPERATOR CODE:OpcodeIndex INPUTS:Inputs OUTPUTS:Outputs OPTIONS:BuiltinOptions "
    "OPTIONS_TAG:BuiltinOptionsType CUSTOM_OPTIONS:CustomOptions MUTATES:MutatingVariableInputs "
    "CUSTOM_FORMAT:CustomOptionsFormat INTERMEDIATES:Intermediates SECOND_OPTIONS:BuiltinOptions2 "
    "CUSTOM_OFFSET:LargeCustomOptionsOffset CUSTOM_SIZE:LargeCustomOptionsSize "
    "SECOND_TAG:BuiltinOptions2Type",
    "BlockwiseQuantization": "BLOCKS SCALES:Scales ZERO_POINTS:ZeroPoints SIZE:BlockSize "
    "SHAPE:BlockShape",
    "Buffer": "BUFFER DATA:Data OFFSET:Offset SIZE:Size",
    "SignatureDef": "SIGNATURE INPUTS:Inputs OUTPUTS:Outputs KEY:SignatureKey "
    "SUBGRAPH:SubgraphIndex",
}


@pytest.mark.parametrize("table", SLOTS)
def test_field_slots_match_schema(table):
    prefix, *pairs = SLOTS[table].split()
    header = (DIRECTORY / "schema.h").read_text()
    actual, slot = {}, 0
    for member in re.search(rf"enum {{ ({prefix}_[^}}]*)}}", header)[1].split(","):
        name, _, number = (part.strip() for part in member.partition("="))
        actual[name] = slot = int(number or slot)
        slot += 1
    expected = get_fields(table)
    for name, field in (pair.split(":") for pair in pairs):
        assert expected[actual[f"{prefix}_{name}"]][0] == field
