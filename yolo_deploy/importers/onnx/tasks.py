"""Work out what the third branch of an Ultralytics head holds: masks, keypoints or an angle.

A graph does not say which branch is which, and generations decode keypoints and angles in different
ways. So each possible reading is offered, and the caller keeps the one that decodes as the file
does.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.importers import families
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import GraphHead

Reading = tuple[list[GraphHead], ModelSpec]
"""The tensors of each network output, in the spec's order, and that spec."""


def three_branch_readings(
    file: ThirdPartyFile,
    heads: Sequence[GraphHead],
    prototypes: GraphHead | None,
    detector_spec: Callable[[list[GraphHead]], ModelSpec],
) -> Iterator[Reading]:
    """Yield each reading that suits the branches' sizes.

    `detector_spec` returns the spec that heads with only a box and a class branch imply.
    """

    def branches(*positions: int) -> list[GraphHead]:
        return [head.with_branches(positions) for head in heads]

    channels = heads[0].channels
    for box, classes, extra in permutations(range(3)):
        if channels[box] % 4 or len(file.labels) not in (0, channels[classes]):
            continue
        spec = detector_spec(boxes := branches(box, classes))
        if prototypes:
            if prototypes.channels == [channels[extra]]:
                stride = spec.width // prototypes.grid[0]
                spec = families.with_masks(spec, channels[extra], stride)
                yield [*boxes, *branches(extra), prototypes], spec
        elif channels[extra] == 1:
            for rotated in families.with_rotated_boxes(spec):
                yield branches(box, extra, classes), rotated
        else:
            for values in (v for v in (3, 2) if channels[extra] % v == 0):
                for pose in families.with_keypoints(spec, channels[extra] // values, values):
                    yield [*boxes, *branches(extra)], pose
