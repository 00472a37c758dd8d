"""The oriented-box head of YOLO26, which predicts its angle in radians with no sigmoid."""

from yolo_deploy.graph.heads.rotated import Rotated
from yolo_deploy.graph.ops import Op, Value


class RotatedRadians(Rotated):
    name, kernel_id = "rotated_radians", 9

    def angle(self, op: Op, raw: Value) -> Value:
        return raw


DECODER = RotatedRadians()
