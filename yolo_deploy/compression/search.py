"""The fewest layers to leave in float so that both forms of INT8 stay within the budget."""

from bisect import bisect_left
from collections.abc import Sequence

from yolo_deploy.compression.error_estimator import FORMS, ErrorEstimator
from yolo_deploy.compression.inputs import spread
from yolo_deploy.core import progress

# AP on a few hundred images moves by about 0.2 under any small change, so aim well inside.
SHARE_OF_BUDGET = 0.5
NO_BUDGET = 100
RANKING_WORK = 8e12  # Multiplications: a few minutes of two cores.
RANKING_IMAGES = (4, 32)


def choose_layers(
    judge: ErrorEstimator, work: dict[str, int], images: int, budget: float
) -> list[str]:
    """Those to quantize. `work` has the multiplications of each layer that could be."""
    layers = list(work)
    if budget >= NO_BUDGET:
        return layers

    def fits(chosen: Sequence[str]) -> bool:
        # The CPU form runs faster and usually fails first.
        return all(judge.ap_drop(chosen, form) <= budget * SHARE_OF_BUDGET for form in FORMS[::-1])

    with progress.step("trying every layer in INT8", None):
        if fits(layers):
            return layers
    ranked = _worst_first(judge, work, images)
    with progress.step("finding how many to leave out", len(layers).bit_length()) as advance:

        def fits_without(count: int) -> bool:
            advance(1)
            return fits(ranked[count:])

        return ranked[bisect_left(range(len(layers)), True, lo=1, key=fits_without) :]


def _worst_first(judge: ErrorEstimator, work: dict[str, int], images: int) -> list[str]:
    """Damage is small, so it adds up: each layer is measured alone in an otherwise FP32 network."""
    fewest, most = RANKING_IMAGES
    layers, total = list(work), sum(work.values())
    runs = RANKING_WORK / (total * len(FORMS))
    sample = spread(images, int(min(max(runs / len(layers), fewest), most)))
    # In a network too large to measure each layer, neighbours are measured together.
    starts = spread(len(layers), max(int(runs / len(sample)), 8))
    damage: dict[str, float] = {}
    with progress.step("measuring each layer's damage", len(starts)) as advance:
        for start, stop in zip(starts, [*starts[1:], len(layers)], strict=True):
            group = layers[start:stop]
            drop = sum(judge.ap_drop_on(sample, group, form) for form in FORMS)
            damage |= dict.fromkeys(group, drop / len(group))
            advance(1)
    # Leaving a layer out costs a conversion on each side of it, and its own work in float.
    return sorted(
        layers, key=lambda layer: -damage[layer] / (1 / len(layers) + work[layer] / total)
    )
