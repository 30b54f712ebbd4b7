/* The pages of the help. The tests run every example, in this order, on the example model. */
#include "cli.h"

const Topic topics[] = {
    {"convert",
     "Converting",
     "netfold reads ONNX (.onnx), TFLite (.tflite), Circle (.circle), TensorFlow (.pb, .pbtxt or a "
     "SavedModel directory) and its own text form (.nf). It writes .onnx, .tflite, .circle, .nf "
     "and "
     "Graphviz (.dot). On any failure, and on Ctrl-C, OUT is unchanged and no temporary file "
     "remains. IN and OUT can be the same file. The same command always writes the same bytes.",
     {"model.onnx small.onnx", "model.onnx model.tflite --channels-last image",
      "model.tflite back.onnx"}},
    {"inspect",
     "Inspecting models",
     "Operators are counted as they are stored in the file. Parameters, multiply-accumulates "
     "(MACs) and the "
     "peak memory of activations are measured in the same way for every format. A dynamic "
     "dimension counts as 1 unless --input-shape or --dim sets it.",
     {"info model.onnx --dim batch=8", "diff model.onnx model.tflite", "ops"}},
    {"interface",
     "Inputs and outputs",
     "The result has the same inputs and outputs as the source, with the same names, order, types "
     "and shapes, unless one of these options changes them. In --input-shape, the name ends at the "
     "last colon, and an empty shape is a scalar.",
     {"model.onnx fixed.onnx --input-shape image:1,3,64,64", "model.onnx fixed.onnx --dim batch=1",
      "model.onnx nhwc.tflite --channels-last image"}},
    {"target",
     "Targets",
     "A target defines which operators the result can contain, and their layout. Unsupported "
     "operators are decomposed into supported ones. The default is the target of the output "
     "format. An accelerator, defined by a profile or a plug-in, runs the nodes that it supports. "
     "The summary explains why the other nodes run on the CPU.",
     {"targets", "model.onnx opset13.onnx --opset 13", "model.onnx whole.onnx --split partitions"}},
    {"verify",
     "Running and verifying",
     "netfold evaluates both models with its built-in evaluator, on seeded random inputs or on "
     "your data, and accepts only rounding error. If the models differ, it names the first tensor "
     "that differs and exits with status 3. --verify also finds the rewrite that caused the "
     "difference. A model that cannot be evaluated is reported as not verified.",
     {"model.onnx checked.tflite --verify", "verify model.onnx checked.tflite --seed 7",
      "run model.onnx --save outputs"}},
    {"precision",
     "Reduced precision",
     "These options change the results by more than rounding error. --quantize reports the error "
     "of each output relative to the float model. Calibration data must have the input shapes of "
     "the result, and should cover the range of values that occurs in deployment.",
     {"model.onnx half.tflite --fp16", "model.onnx bytes.onnx --quantize weights"}},
    {"passes",
     "Rules and passes",
     "Every rule, rule group and pass has a name by which you can enable or disable it. The model "
     "is valid after every rewrite, so you can bisect N in --stop-after to find the rewrite that "
     "changed a result.",
     {"passes", "model.onnx out.onnx --disable cse", "model.onnx out.onnx --stop-after 5 --trace"}},
    {"output",
     "Output and reports",
     "Results go to standard output. Errors, traces and progress go to standard error.",
     {"model.onnx out.tflite --report out.html", "model.onnx out.onnx --json", "model.onnx out.dot",
      "model.onnx out.nf --elide-weights"}},
    {"shell",
     "Help and completion",
     "The man page and the completion scripts are installed under share/. To enable completion "
     "only in the current shell, evaluate the script that `netfold generate` prints for that "
     "shell.",
     {"help interface", "generate man > netfold.1", "generate bash > netfold.bash"}},
    {0},
};
