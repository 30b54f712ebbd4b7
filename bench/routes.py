"""The conversion routes that can be measured, and the peers for each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    source: str
    target: str
    peers: tuple[str, ...]
    fixes_shapes: bool = False
    channels_last: bool = False
    variant: str = ""  # netfold's --target

    @property
    def name(self) -> str:
        return self.variant or f"{self.source}-{self.target}"


ROUTES = {
    route.name: route
    for route in (
        Route("onnx", "onnx", ("cp", "onnxsim", "onnxslim", "onnxscript", "onnxruntime")),
        Route("tf", "tflite", ("cp", "tflite-converter"), fixes_shapes=True),
        Route("onnx", "tflite", ("cp", "onnx2tf"), fixes_shapes=True, channels_last=True),
        Route("tf", "onnx", ("cp", "tf2onnx"), fixes_shapes=True),
        Route("tflite", "onnx", ("cp", "tf2onnx")),
        Route("tflite", "tflite", ("cp",)),
        Route("onnx", "onnx", ("cp", "ort-transformers"), variant="ort"),
    )
}
