"""Takes the engine's place in a server with no GPU, under the engine's config: stock ONNX Runtime
on the artifact. It shows that the model in front feeds and reads that config rightly."""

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
        tables = map(np.concatenate, zip(*results, strict=True))
        return triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, tables)))
