"""Run a PyTorch module on a CPU or a GPU, with our own preprocessing, decode and NMS."""

from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.pipeline import warn_no_cuda_graph
from yolo_deploy.backends.cuda.raw_heads import RawHeadPipeline
from yolo_deploy.backends.cuda.stream import Graph, Stream
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork

_VERSION = f"PyTorch {torch.__version__}"


def _fastest_layout(network: nn.Module) -> torch.memory_format:
    """Return channels-last only for our own networks: it can break `view` in a user's module."""
    return torch.channels_last if isinstance(network, DarknetNetwork) else torch.contiguous_format


class TorchCpuRunner(ReferenceRunner):
    def __init__(self, network: nn.Module, spec: ModelSpec, options: RunOptions) -> None:
        def heads(pixels: Array) -> list[Array]:
            images = torch.from_numpy(pixels).contiguous(memory_format=_fastest_layout(network))
            return [head.contiguous().numpy() for head in network(images)]

        super().__init__(heads, spec, options.batch or 1, "torch", _VERSION)
        if options.threads:
            torch.set_num_threads(options.threads)
        if spec.precision == "fp16":
            _emulate_fp16(network)


def _emulate_fp16(network: nn.Module) -> None:
    """Round the weights and every layer's output to FP16, but sum in FP32, as tensor cores do."""
    network.half().float()
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
    for module in network.modules():
        module.register_forward_hook(
            lambda _, __, result: result.half().float() if isinstance(result, Tensor) else result
        )


class TorchCudaRunner(RawHeadPipeline):
    name, version = "torch", _VERSION

    def __init__(self, network: nn.Module, spec: ModelSpec, options: RunOptions) -> None:
        stream, batch = Stream(open_device(options.gpu or 0)), options.batch or 1
        super().__init__(stream, spec, batch)
        self._dtype = torch.float16 if spec.precision == "fp16" else torch.float32
        self._torch_stream = torch.cuda.ExternalStream(stream.handle, self.device)
        self._layout = _fastest_layout(network)
        with stream.current():
            self._network = network.to(self.device, self._dtype)
            self._network.to(memory_format=self._layout)
            shape = (batch, spec.channels, spec.height, spec.width)
            self._input = self._view(INPUT, shape)
            # Graphs never run at once, so one pool holds the intermediate tensors of them all.
            self._pool = torch.cuda.graph_pool_handle()
            # The heads are copied to fixed addresses, which every graph can then share.
            self._heads = [
                self._view(name, (batch, *head.shape[1:]), self.is_fp16(name))
                for name, head in zip(spec.network_outputs, self._forward(1), strict=True)
            ]
            torch.cuda.current_stream(self.device).synchronize()
        self.warm_up()

    def _view(self, name: str, shape: tuple[int, ...], is_fp16: bool = False) -> Tensor:
        """Return a tensor over GPU memory that the pipeline owns."""
        data, typestr = (self.addresses[name], False), "<f2" if is_fp16 else "<f4"
        interface = {"shape": shape, "typestr": typestr, "data": data, "version": 2}
        memory = SimpleNamespace(__cuda_array_interface__=interface)
        return torch.as_tensor(memory, device=self.device)

    def enqueue_network(self, batch: int) -> None:
        with torch.cuda.stream(self._torch_stream):
            for target, head in zip(self._heads, self._forward(batch), strict=True):
                target[:batch].copy_(head)

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph | None:
        """Let PyTorch capture the graph, because it must keep the intermediate tensors alive."""
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer block restores the caller's stream, which a failed capture would not.
            with (
                torch.cuda.stream(self._torch_stream),
                torch.cuda.graph(graph, self._pool, self._torch_stream, "thread_local"),
            ):
                enqueue()
        except (RuntimeError, YoloDeployError) as error:
            # A user's `forward` may copy from the host or synchronise with it. The capture is not
            # retried, since
            # each failed capture leaks PyTorch's memory.
            warn_no_cuda_graph(error)
            return None
        # PyTorch's own replay would spend longer choosing the stream than launching the graph.
        return Graph(self.stream.launcher(graph.raw_cuda_graph_exec()), graph.reset)

    def release_network(self) -> None:
        # PyTorch's cache holds blocks that belong to the stream, which is about to be destroyed.
        torch.cuda.empty_cache()

    def _forward(self, batch: int) -> tuple[Tensor, ...]:
        pixels = self._input[:batch].to(self._dtype, memory_format=self._layout)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            heads: tuple[Tensor, ...] = self._network(pixels)
        return heads
