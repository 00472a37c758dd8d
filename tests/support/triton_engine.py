"""A stand-in for the TensorRT engine in a Triton server that has no GPU.

It runs the exported file on stock ONNX Runtime, under the engine's config. That shows that the
front model sends the inputs which the config declares, and reads its outputs correctly.
"""

from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

OUTPUTS = ["num_dets", "det_boxes", "det_scores", "det_classes"]


class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))

    def execute(self, requests):
        return [self.answer({t.name(): t.as_numpy() for t in r.inputs()}) for r in requests]

    def answer(self, inputs):
        images = inputs.pop("images")
        results = [
            self.session.run(OUTPUTS, {"images": image[None]} | {k: inputs[k][i] for k in inputs})
            for i, image in enumerate(images)
        ]
        arrays = map(np.concatenate, zip(*results, strict=True))
        return triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, arrays)))
