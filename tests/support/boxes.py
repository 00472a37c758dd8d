"""Detections as rows of a box, its score and its class. A rotated box has five values."""

import numpy as np

from yolo_deploy.core.spec import MORE_CANDIDATES


def output_rows(tables):
    """Each image's rows from the four outputs, whose padding must be zero."""
    images = []
    for (count,), *parts in zip(*tables, strict=True):
        rows = np.column_stack(parts)
        assert not rows[count:].ravel()[:-1].any()
        assert count == len(rows) or rows[-1, -1] in (0, MORE_CANDIDATES)
        images.append(rows[:count])
    return images


def rows_of(found):
    return np.column_stack([found.xyxy, found.confidence, found.class_id])


def assert_same_boxes(found, expected, pixels=0.01, score=1e-5, edge=None):
    """One to one, in any order. A score within `score` of `edge` may fall on either side of it."""
    width = 7 if np.shape(expected)[1:] == (7,) else 6
    found, expected = np.reshape(found, (-1, width)), np.reshape(expected, (-1, width))
    allowed = np.array([pixels] * 4 + [pixels / 100] * (width - 6) + [score, 0])
    free = np.ones(len(found), bool)
    missing = []
    for row in expected:
        tolerance = allowed + 1e-5 * np.abs(row)
        matches = np.flatnonzero(free & (np.abs(found - row) <= tolerance).all(1))
        if len(matches):
            free[matches[0]] = False
        else:
            missing.append(row)
    strays = [row for row in (*missing, *found[free]) if edge is None or row[-2] > edge + score]
    assert not strays, f"missing {np.round(missing[:3], 3)}, extra {found[free][:3].round(3)}"
