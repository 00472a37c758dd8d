"""The `torch` back end: the source model in PyTorch, with our decode and NMS behind it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from yolo_deploy.darknet.model import DarknetModel
from yolo_deploy.errors import UnavailableError
from yolo_deploy.gpu.device import open_device
from yolo_deploy.gpu.stream import Graph, Stream
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import Image
from yolo_deploy.models.network import inference_network
from yolo_deploy.runtime.backend import Backend, BoxTables, Stages, gpu_ordinal, require_detector
from yolo_deploy.runtime.onnx_cpu import CpuTail
from yolo_deploy.runtime.pipeline import Addresses, RawHeadPipeline
from yolo_deploy.spec import ModelSpec, Precision, Thresholds


def open_torch(model: DarknetModel, precision: Precision, device: str, batch: int) -> Backend:
    require_detector(model.spec)
    spec, ordinal = replace(model.spec, precision=precision), gpu_ordinal(device)
    if ordinal is None:
        return TorchCpu(inference_network(model.architecture, model.weights), spec, batch)
    gpu = open_device(ordinal)
    if not torch.cuda.is_available():
        raise UnavailableError(
            f"PyTorch {torch.__version__} cannot use CUDA. Install a CUDA build."
        )
    return TorchCuda(inference_network(model.architecture, model.weights), spec, Stream(gpu), batch)


class TorchCpu(Backend):
    name, device, version = "torch", "cpu", f"PyTorch {torch.__version__}"

    def __init__(self, network: nn.Module, spec: ModelSpec, batch: int) -> None:
        self._network, self.spec, self.batch = network, spec, batch
        self._tail = CpuTail(spec)
        if spec.precision == "fp16":
            _emulate_fp16(network)

    def detect(self, images: Sequence[Image], thresholds: Thresholds) -> BoxTables:
        return self._tail(self._heads(self._prepare(images)), thresholds)

    def stages(self, images: Sequence[Image]) -> Stages:
        prepare = partial(self._prepare, images)
        network = partial(self._heads, prepare())
        return Stages(prepare, network, partial(self._tail, network(), self.spec.thresholds))

    def _prepare(self, images: Sequence[Image]) -> Tensor:
        pixels = torch.from_numpy(network_input(images, self.spec))
        return pixels.contiguous(memory_format=torch.channels_last)

    def _heads(self, pixels: Tensor) -> list[object]:
        return [head.contiguous().numpy() for head in self._network(pixels)]


def _emulate_fp16(network: nn.Module) -> None:
    """Round the weights and every layer's result, and sum in FP32, as tensor cores do."""
    network.half().float()
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
    for module in network.modules():
        if module is not network:
            module.register_forward_hook(lambda _, __, result: result.half().float())


class TorchCuda(RawHeadPipeline):
    name, version = "torch", f"PyTorch {torch.__version__}"

    def __init__(self, network: nn.Module, spec: ModelSpec, stream: Stream, batch: int) -> None:
        super().__init__(stream, spec, batch)
        self._type = torch.float16 if spec.precision == "fp16" else torch.float32
        self._torch_stream = torch.cuda.ExternalStream(stream.handle, self.device)
        interface = {
            "shape": (batch, spec.channels, spec.height, spec.width),
            "typestr": "<f4",
            "data": (self.images, False),
            "version": 2,
        }
        with stream.current():
            self._network = network.to(self.device, self._type)
            self._network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._input = torch.as_tensor(
                SimpleNamespace(__cuda_array_interface__=interface), device=self.device
            )
            # Graphs never run at once, so one pool holds the intermediate tensors of them all.
            self._pool = torch.cuda.graph_pool_handle()
            # The heads are copied to fixed places, which every graph can then share.
            shapes = [head.shape[1:] for head in self._forward(1)]
            self._heads = [
                torch.empty((batch, *shape), dtype=self._type, device=self.device)
                for shape in shapes
            ]
            self.heads = [head.data_ptr() for head in self._heads]
            torch.cuda.synchronize(self.device)

    def enqueue_network(self, batch: int, addresses: Addresses) -> None:
        with torch.cuda.stream(self._torch_stream):
            for target, head in zip(self._heads, self._forward(batch), strict=True):
                target[:batch].copy_(head)

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph:
        """PyTorch does the capture, because it must keep its intermediate tensors for the graph."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._torch_stream, "thread_local"):
            enqueue()

        def replay() -> None:
            with torch.cuda.stream(self._torch_stream):
                graph.replay()

        return Graph(replay, graph.reset)

    def drop_graphs(self) -> None:
        super().drop_graphs()
        self._pool = torch.cuda.graph_pool_handle()  # A pool ends with its last graph.

    def release_network(self) -> None:
        # Its cache holds blocks that belong to the stream, which is about to be destroyed.
        torch.cuda.empty_cache()

    def _forward(self, batch: int) -> tuple[Tensor, ...]:
        pixels = self._input[:batch].to(self._type, memory_format=torch.channels_last)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            heads: tuple[Tensor, ...] = self._network(pixels)
        return heads
