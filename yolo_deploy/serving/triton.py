"""The files of a Triton package: two model repositories that give their clients the same answers.

Clients send encoded images to the "front model", which does the preprocessing and postprocessing.
It runs on Triton's Python back end and is defined in triton_model.py. In gpu/ it calls a TensorRT
engine in the same server, and in cpu/ it runs the ONNX file itself.
"""

from collections.abc import Sequence

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.serving.engine_source import PLUGIN_LIBRARY, EngineSource, TensorConfig
from yolo_deploy.serving.folder import Files, PackageContents, fill_template
from yolo_deploy.serving.triton_outputs import declare_outputs
from yolo_deploy.serving.wheel import build_wheel

# The front model in triton_model.py uses these names too.
IMAGE = "image"
ENGINE_PARAMETER = "engine"
SPEC_FILE, ONNX_FILE = "spec.json", "model.onnx"

_TRITON_TYPES = {"float32": "FP32", "int32": "INT32", "bool": "BOOL", "bytes": "STRING"}

# A front model never waits to fill a batch. It takes the requests that queued while it worked.
_CPU_FRONT_SETTINGS = """
dynamic_batching {}
# ONNX Runtime uses every core from one instance.
instance_group { kind: KIND_CPU count: 1 }
"""
_GPU_FRONT_SETTINGS = """
dynamic_batching {{}}
# Each instance is a process that decodes and resizes images. Add more until the GPUs are busy.
instance_group {{ kind: KIND_CPU count: 4 }}
parameters {{ key: "{key}" value {{ string_value: "{engine}" }} }}
"""
_ENGINE_SETTINGS = """
dynamic_batching { max_queue_delay_microseconds: 500 }
# With no GPUs listed, every GPU gets this many instances.
instance_group { kind: KIND_GPU count: 1 }
"""

_SERVER_STEPS = [
    "# TRITON_IMAGE is the tritonserver:YY.MM-py3 image from NVIDIA, 24.08 or later.",
    "docker run --rm -it --gpus all --shm-size 1g -p 127.0.0.1:8000-8001:8000-8001 "
    '-v "$PWD":/package -w /package "$TRITON_IMAGE"',
    "./install.sh && ./build.sh && ./serve.sh gpu",
    "# With no GPU, leave out --gpus all, and run:",
    "./install.sh && ./serve.sh cpu",
]


def triton_contents(engine: EngineSource, onnx: bytes, name: str) -> PackageContents:
    """Return the package that serves the exported file `onnx` to clients as the model `name`."""
    spec, engine_name = engine.spec, f"{name}_engine"
    wheel_name, wheel = build_wheel()
    front_config = _config(name, "python", engine.batch, _front_inputs(spec), declare_outputs(spec))
    gpu_front_settings = _GPU_FRONT_SETTINGS.format(key=ENGINE_PARAMETER, engine=engine_name)
    engine_config = _config(engine_name, "tensorrt", engine.batch, engine.inputs, engine.outputs)
    files: Files = {
        wheel_name: wheel,
        "install.sh": fill_template("install.sh", wheel=wheel_name),
        "client.py": fill_template("client.py.in"),
        "serve.sh": fill_template("serve.sh", engine=engine_name, plugin_library=PLUGIN_LIBRARY),
        f"cpu/{name}/config.pbtxt": front_config + _CPU_FRONT_SETTINGS,
        f"cpu/{name}/1/{ONNX_FILE}": onnx,
        f"gpu/{name}/config.pbtxt": front_config + gpu_front_settings,
        f"gpu/{engine_name}/config.pbtxt": engine_config + _ENGINE_SETTINGS,
        f"gpu/{engine_name}/1/": "",
    }
    for repository in ("cpu", "gpu"):
        files[f"{repository}/{name}/1/model.py"] = fill_template("model.py.in")
        files[f"{repository}/{name}/1/{SPEC_FILE}"] = spec.to_json()
    files |= engine.files(f"gpu/{engine_name}/1/model.plan")
    client_steps = [
        "# Then, in another terminal:",
        f'pip install "tritonclient[http]" && python client.py {name} photo.jpg',
    ]
    return PackageContents(files, _SERVER_STEPS + client_steps)


def _front_inputs(spec: ModelSpec) -> list[TensorConfig]:
    thresholds = (TensorConfig(n, "float32", (1,), optional=True) for n in spec.threshold_inputs)
    return [TensorConfig(IMAGE, "bytes", (1,)), *thresholds]


def _config(
    name: str,
    backend: str,
    batch: int,
    inputs: Sequence[TensorConfig],
    outputs: Sequence[TensorConfig],
) -> str:
    """Return the start of a model's config.pbtxt."""
    lines = [f'name: "{name}"', f'backend: "{backend}"', f"max_batch_size: {batch}"]
    for role, tensors in (("input", inputs), ("output", outputs)):
        lines += ["", *(f"{role} {{ {_tensor_fields(tensor)} }}" for tensor in tensors)]
    return "\n".join(lines) + "\n"


def _tensor_fields(tensor: TensorConfig) -> str:
    data_type = f"TYPE_{_TRITON_TYPES[tensor.dtype]}"
    fields = f'name: "{tensor.name}" data_type: {data_type} dims: {list(tensor.shape)}'
    return f"{fields} optional: true" if tensor.optional else fields
