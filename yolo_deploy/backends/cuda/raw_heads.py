"""The GPU pipeline of the back ends that run a network alone, and leave the rest to our kernels."""

from abc import abstractmethod
from collections.abc import Sequence

from yolo_deploy.backends.base import Stages
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.pipeline import Pipeline
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core.errors import UnavailableError, list_some
from yolo_deploy.core.spec import BOX_OUTPUTS, THRESHOLD_INPUTS, ModelSpec, task_of
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.obb import XYWHR_OUTPUT


class RawHeadPipeline(Pipeline):
    """A pipeline whose network ends at its raw heads.

    Our kernels then do the decode and NMS, and gather the survivors' extra channels.
    """

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int) -> None:
        _require_kernels_for(spec, self.name)
        super().__init__(stream, spec, batch)
        self._extra = task_of(spec).extra_channels(spec)
        indices = self._extra is not None
        self._decode = kernels.DecodeSettings.of(spec, indices)
        self._nms = kernels.NmsSettings.of(spec, indices)
        with stream.current():
            for name, values in task_of(spec).network_output_sizes(spec).items():
                if name not in spec.output_names:
                    size = (2 if self.is_fp16(name) else 4) * batch * values
                    self.addresses[name] = stream.allocate(size)
            if not spec.has_postprocess:
                return
            (rows,) = self._decode.candidates
            self._workspace = stream.allocate(kernels.decode_workspace_bytes(batch))
            self._nms_workspace = stream.allocate(self._nms.workspace_bytes(batch, rows))
            sizes = kernels.output_bytes(batch, rows, indices, self._decode.box_values)
            self._candidates = [*map(stream.allocate, sizes)]
            self._detections = [self.addresses[name] for name in BOX_OUTPUTS]
            if indices:
                self._detections.append(stream.allocate(4 * batch * spec.rows))

    def is_fp16(self, network_output: str) -> bool:
        """Return whether an output of the network is FP16. One that reaches the user never is."""
        return self.spec.precision != "fp32" and network_output not in self.spec.output_names

    @abstractmethod
    def enqueue_network(self, batch: int) -> None:
        """Queue the network, which writes each of its outputs to its place in `addresses`."""

    def enqueue_model(self, batch: int) -> None:
        self.enqueue_network(batch)
        if self.spec.has_postprocess:
            self.enqueue_postprocess(batch)

    def stages(self, images: Sequence[Image]) -> Stages:
        stages = super().stages(images)
        if not self.spec.has_postprocess:
            return stages
        return stages._replace(
            decode_nms=self._isolated_stage(self.enqueue_postprocess, len(images))
        )

    def enqueue_postprocess(self, batch: int) -> None:
        spec, addresses, launch = self.spec, self.addresses, self.stream.launch
        confidence, iou, agnostic = (addresses[name] for name in THRESHOLD_INPUTS)
        raw = [(addresses[name], self.is_fp16(name)) for name in spec.network_outputs]
        heads, extras = raw[: len(spec.heads)], raw[len(spec.heads) : 2 * len(spec.heads)]
        kernels.enqueue_decode(
            launch, self._decode, batch, heads, confidence, self._workspace, self._candidates
        )
        inputs, (rows,) = [*self._candidates, iou, agnostic], self._decode.candidates
        kept, upright = [*self._detections], 0
        if self._nms.rotated[0]:
            upright, kept[1] = kept[1], addresses[XYWHR_OUTPUT]
        kernels.enqueue_nms(
            launch, self._nms, batch, rows, inputs, kept, self._nms_workspace, upright
        )
        if extra := self._extra:
            kernels.enqueue_gather(
                launch, spec, extra, batch, extras, kept, addresses[extra.output]
            )


def _require_kernels_for(spec: ModelSpec, backend: str) -> None:
    """Refuse a model whose post-processing does more than our kernels do."""
    task, outputs, inputs = task_of(spec), {*BOX_OUTPUTS}, len(spec.heads)
    if spec.is_rotated:
        outputs.add(XYWHR_OUTPUT)
    if extra := task.extra_channels(spec):
        outputs.add(extra.output)
        inputs += len(spec.heads)
    if prototypes := task.prototypes(spec):
        outputs.add(prototypes.name)
        inputs += 1
    is_covered = len(spec.network_outputs) == inputs and {*spec.output_names} == outputs
    if spec.has_postprocess and not is_covered:
        raise UnavailableError(
            f"on a GPU, {backend} can only decode boxes, run NMS and gather the boxes' extra "
            f"channels, and {spec.name} needs more to give {list_some(spec.output_names)}. Run it "
            "with `device='cpu'`, or as an engine from `yd.build()`."
        )
