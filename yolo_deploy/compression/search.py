"""Find the fewest layers to leave in float, so that INT8 meets its budget on both runtimes."""

from bisect import bisect_left
from collections.abc import Sequence

from yolo_deploy.compression.error_estimator import RUNTIMES, ErrorEstimator
from yolo_deploy.compression.inputs import evenly_spaced
from yolo_deploy.core import progress

# AP on a few hundred images moves by about 0.2 under any small change, so the search aims
# well below the budget.
BUDGET_FRACTION = 0.5
NO_BUDGET = 100
RANKING_MACS = 8e12  # Ranking may do this many multiplications: a few minutes on two cores.
RANKING_IMAGES = (4, 32)


def choose_layers(
    estimator: ErrorEstimator, layer_macs: dict[str, int], image_count: int, budget: float
) -> list[str]:
    """Return the layers to quantize. `layer_macs` has the multiplications of each candidate."""
    layers = list(layer_macs)
    if budget >= NO_BUDGET:
        return layers

    def meets_budget(chosen: Sequence[str]) -> bool:
        # The CPU's model runs faster and usually fails first.
        return all(
            estimator.ap_drop(chosen, runtime) <= budget * BUDGET_FRACTION
            for runtime in RUNTIMES[::-1]
        )

    with progress.step("trying every layer in INT8", None):
        if meets_budget(layers):
            return layers
    ranked = _rank_by_sensitivity(estimator, layer_macs, image_count)
    with progress.step("finding how many to leave out", len(layers).bit_length()) as advance:

        def meets_budget_without(count: int) -> bool:
            advance(1)
            return meets_budget(ranked[count:])

        return ranked[bisect_left(range(len(layers)), True, lo=1, key=meets_budget_without) :]


def _rank_by_sensitivity(
    estimator: ErrorEstimator, layer_macs: dict[str, int], image_count: int
) -> list[str]:
    """Return the layers in the order in which they should be left in float.

    Small errors are additive, so each layer is measured alone in an otherwise FP32 network.
    """
    fewest, most = RANKING_IMAGES
    layers, total = list(layer_macs), sum(layer_macs.values())
    runs = RANKING_MACS / (total * len(RUNTIMES))
    sample = evenly_spaced(image_count, int(min(max(runs / len(layers), fewest), most)))
    # In a network too large to measure each layer, neighbours are measured together.
    starts = evenly_spaced(len(layers), max(int(runs / len(sample)), 8))
    sensitivity: dict[str, float] = {}
    with progress.step("measuring each layer's sensitivity", len(starts)) as advance:
        for start, stop in zip(starts, [*starts[1:], len(layers)], strict=True):
            group = layers[start:stop]
            drop = sum(estimator.ap_drop_on(sample, group, runtime) for runtime in RUNTIMES)
            sensitivity |= dict.fromkeys(group, drop / len(group))
            advance(1)
    # A layer left in float costs a conversion before and after it, as well as its float arithmetic.
    return sorted(
        layers,
        key=lambda layer: -sensitivity[layer] / (1 / len(layers) + layer_macs[layer] / total),
    )
