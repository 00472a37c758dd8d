"""The OpenVINO back end, which is the fastest on most x86 CPUs."""

from pathlib import Path

from yolo_deploy.backends.base import Backend, Runner, RunOptions


class OpenVinoBackend(Backend):
    name = "openvino"
    priority = 20

    def require(self, options: RunOptions) -> None:
        from yolo_deploy.backends.openvino.runner import openvino

        openvino()

    def open(self, model: Path, options: RunOptions) -> Runner:
        from yolo_deploy.backends.openvino.runner import OpenVinoRunner

        return OpenVinoRunner(model, options)


BACKEND = OpenVinoBackend()
