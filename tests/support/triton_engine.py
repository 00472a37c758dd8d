"""A stand-in for the TensorRT engine in a Triton server that has no GPU.

It runs the graph that trtexec would build, without plugins, on stock ONNX Runtime and under the
engine's config. That shows that the front model sends the inputs which the config declares, and
reads its outputs correctly.
"""

from pathlib import Path

import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("tensorrt.onnx"))

    def execute(self, requests):
        return [self.answer({t.name(): t.as_numpy() for t in r.inputs()}) for r in requests]

    def answer(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        arrays = self.session.run(names, inputs)
        return triton.InferenceResponse(list(map(triton.Tensor, names, arrays)))
