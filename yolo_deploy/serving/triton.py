"""Two Triton model repositories that answer alike: gpu/ on an engine, cpu/ on the ONNX file."""

from collections.abc import Sequence

from yolo_deploy.core.spec import THRESHOLD_INPUTS
from yolo_deploy.serving.contents import Contents, Files, template
from yolo_deploy.serving.engine_kit import PLUGIN_LIBRARY, EngineKit, Tensor, detection_tensors
from yolo_deploy.serving.wheel import own_wheel

# What triton_model.py shares with these configs.
IMAGE, IMAGE_SIZE, LABELS, TRUNCATED = "image", "image_size", "det_labels", "truncated"
ENGINE_PARAMETER = "engine"
SPEC_FILE, ONNX_FILE = "spec.json", "model.onnx"

_FRONT_INPUTS = [
    Tensor(IMAGE, "STRING", (1,)),
    *(Tensor(name, "FP32", (1,), optional=True) for name in THRESHOLD_INPUTS),
]
_FRONT_OUTPUTS = [
    *detection_tensors(-1),
    Tensor(LABELS, "STRING", (-1,)),
    Tensor(IMAGE_SIZE, "INT32", (2,)),
    Tensor(TRUNCATED, "BOOL", (1,)),
]

# The models in front never wait to fill a batch: they take what has queued while they worked.
_CPU = """
dynamic_batching {}
# ONNX Runtime uses every core from one instance.
instance_group { kind: KIND_CPU count: 1 }
"""
_FRONT = """
dynamic_batching {{}}
# Each instance is a process that decodes and fits images. Add more until the GPUs are busy.
instance_group {{ kind: KIND_CPU count: 4 }}
parameters {{ key: "{key}" value {{ string_value: "{engine}" }} }}
"""
_ENGINE = """
dynamic_batching { max_queue_delay_microseconds: 500 }
# With no GPUs listed, every GPU gets this many instances.
instance_group { kind: KIND_GPU count: 1 }
"""

_STEPS = [
    "# TRITON_IMAGE is the tritonserver:YY.MM-py3 image from NVIDIA, 24.08 or later.",
    "docker run --rm -it --gpus all --shm-size 1g -p 127.0.0.1:8000-8001:8000-8001 "
    '-v "$PWD":/package -w /package "$TRITON_IMAGE"',
    "./install.sh && ./build.sh && ./serve.sh gpu",
    "# With no GPU, leave out --gpus all, and run:",
    "./install.sh && ./serve.sh cpu",
]


def triton_contents(kit: EngineKit, artifact: bytes, name: str) -> Contents:
    engine, (wheel_name, wheel) = f"{name}_engine", own_wheel()
    front = _config(name, "python", kit.batch, _FRONT_INPUTS, _FRONT_OUTPUTS)
    files: Files = {
        wheel_name: wheel,
        "install.sh": template("install.sh", wheel=wheel_name),
        "client.py": template("client.py.in"),
        "serve.sh": template("serve.sh", engine=engine, plugin_library=PLUGIN_LIBRARY),
        f"cpu/{name}/config.pbtxt": front + _CPU,
        f"cpu/{name}/1/{ONNX_FILE}": artifact,
        f"gpu/{name}/config.pbtxt": front + _FRONT.format(key=ENGINE_PARAMETER, engine=engine),
        f"gpu/{engine}/config.pbtxt": (
            _config(engine, "tensorrt", kit.batch, kit.inputs, kit.outputs) + _ENGINE
        ),
        f"gpu/{engine}/1/": "",
    }
    for repository in ("cpu", "gpu"):
        files[f"{repository}/{name}/1/model.py"] = template("model.py.in")
        files[f"{repository}/{name}/1/{SPEC_FILE}"] = kit.spec.to_json()
    client = [
        "# Then, in another terminal:",
        f'pip install "tritonclient[http]" && python client.py {name} photo.jpg',
    ]
    return Contents(files | kit.files(f"gpu/{engine}/1/model.plan"), _STEPS + client)


def _config(
    name: str, backend: str, batch: int, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> str:
    lines = [f'name: "{name}"', f'backend: "{backend}"', f"max_batch_size: {batch}"]
    for role, tensors in (("input", inputs), ("output", outputs)):
        lines += ["", *(f"{role} {{ {_fields(tensor)} }}" for tensor in tensors)]
    return "\n".join(lines) + "\n"


def _fields(tensor: Tensor) -> str:
    fields = f'name: "{tensor.name}" data_type: TYPE_{tensor.kind} dims: {list(tensor.shape)}'
    return f"{fields} optional: true" if tensor.optional else fields
