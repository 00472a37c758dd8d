"""Run an ONNX file as a program that knows nothing of this project would, with default options.

As a script, it takes the runtime's name, the file, a .npy file of images and the .npz file to
write. For ONNX Runtime it then needs only that package and NumPy.
"""

import os
import sys

import numpy as np


def on_onnxruntime(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(None, {"images": images}), strict=True))


def on_openvino(path):
    from yolo_deploy.backends.openvino.runner import (
        openvino,  # A plain import would send telemetry.
    )

    core = openvino().Core()
    model = core.compile_model(core.read_model(path), "CPU")
    floats = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()

    def run(images):
        results = model({"images": images})
        named = {name: results[output] for output in model.outputs for name in output.names}
        return named | {"floats": floats}

    return run


RUNTIMES = {"onnxruntime": on_onnxruntime, "openvino": on_openvino}

if __name__ == "__main__":
    runtime, path, images, outputs = sys.argv[1:]
    np.savez(outputs, **RUNTIMES[runtime](path)(np.load(images)))
