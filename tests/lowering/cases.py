"""Test cases for conversion to TFLite: LiteRT must match ONNX Runtime's outputs for the source."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from models import convert_model, make_feed, parse_onnx
from support import run_netfold

DEFAULT_SIZES = ({"n": 1, "h": 7, "w": 8}, {"n": 3, "h": 10, "w": 13})


@dataclass
class Case:
    """`inputs` and `body` are in ONNX's text syntax; the outputs are the values named y, y1, ...

    `ops` lists all of the result's operators, as in "PAD CONV_2D*2". `rules` lists rules that must
    fire, and with a minus sign those that must not. Inputs that are not in `feed` are random.
    """

    inputs: str
    body: str
    ops: str | None = None
    rules: str = ""
    constants: dict = field(default_factory=dict)
    feed: dict | list = field(default_factory=dict)
    sizes: tuple = DEFAULT_SIZES
    opset: int = 21
    flags: tuple = ()

    def build_model(self):
        outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", self.body)))
        text = f"g ({self.inputs}) => ({outputs}) {{ {self.body} }}"
        model = parse_onnx(text, self.opset, **self.constants)
        return onnx.shape_inference.infer_shapes(model, data_prop=True)

    def make_feeds(self, model):
        ports = model.graph.input
        is_dynamic = any(dim.dim_param for p in ports for dim in p.type.tensor_type.shape.dim)
        feeds = []
        for sizes in self.sizes if is_dynamic else [{}]:
            for overrides in self.feed if isinstance(self.feed, list) else [self.feed]:
                feed = make_feed(model, **sizes)
                feed.update({k: np.array(v, feed[k].dtype) for k, v in overrides.items()})
                feeds.append(feed)
        return feeds

    def check_conversion(self, directory, to="tflite"):
        model = self.build_model()
        result = convert_model(directory, model, *self.flags, to=to, feeds=self.make_feeds(model))
        for rule in self.rules.split():
            assert (rule.lstrip("-") in result.fired) != rule.startswith("-"), (rule, result.fired)
        if self.ops is not None:
            entries = (entry.partition("*") for entry in self.ops.split())
            assert result.ops == Counter({name: int(count or 1) for name, _, count in entries})
        return result

    def get_error(self, directory, *flags):
        onnx.save(self.build_model(), directory / "source.onnx")
        message = run_netfold(
            directory / "source.onnx", directory / "result.tflite", *flags, status=1
        ).stderr
        assert not (directory / "result.tflite").exists()
        return message


def make_case_test(cases):
    @pytest.mark.parametrize("name", cases)
    def test_case(tmp_path, name):
        cases[name].check_conversion(tmp_path)

    return test_case
