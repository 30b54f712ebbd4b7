import pytest
from models import parse_onnx


@pytest.fixture(scope="session")
def long_model():
    """A model of 6,000 nodes that no rule removes, in blocks with one skip connection each."""
    blocks = "".join(
        f"a{i} = Sin(x{i}) b{i} = Mul(a{i}, x0) x{i + 1} = Add(b{i}, x{i}) " for i in range(2000)
    )
    return parse_onnx(f"g (float[2] x0) => (float[2] x2000) {{ {blocks} }}")
