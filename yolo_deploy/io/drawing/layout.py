"""Choose where each caption goes. Objects come best first, so the best get the best places."""

from collections.abc import Iterator, Sequence

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.io.drawing.shapes import fill_polygon

Size = Sequence[int]
"""A height and a width."""
Place = tuple[slice, slice]
"""The rows and the columns that a caption covers."""

# One box can have several classes, so captions are stacked in rows. Each takes the first free row
# in this list, where 0 is the row just above its box and positive rows are further down.
_CAPTION_ROWS = (0, -1, 1, -2, 2, 3)


def above_boxes(xyxy: Array, captions: Sequence[Size], image: Size) -> Iterator[Place | None]:
    """Yield a place for each box's caption that no other caption has, or None if there is none."""
    occupied, boxes = np.zeros(image, bool), xyxy.round().astype(int).tolist()
    for (left, top, _, _), (height, width) in zip(boxes, captions, strict=True):
        x = max(min(left, image[1] - width), 0)
        rows = (max(top - height, 0) + row * height for row in _CAPTION_ROWS)
        places = (np.s_[y : y + height, x : x + width] for y in rows if y >= 0)
        if place := next((place for place in places if not occupied[place].any()), None):
            occupied[place] = True
        yield place


def clear_of_objects(
    polygons: Array,
    is_small: Array,
    classes: Sequence[int],
    captions: Sequence[Size],
    image: Size,
) -> Iterator[Place | None]:
    """Yield a place beside each polygon where its caption hides no small object, or None.

    In a crowd, most objects are therefore known by their color alone. So that each color is named,
    the first caption of a class may hide objects.
    """
    (occupied, objects), named = np.zeros((2, *image), np.uint8), set[int]()
    for corners in polygons[is_small]:
        fill_polygon(objects, corners)
    for corners, class_id, caption in zip(polygons, classes, captions, strict=True):
        free = [p for p in _around(corners, caption, image) if not occupied[p].any()]
        clear = [place for place in free if not objects[place].any()]
        if place := next(iter(clear if clear or class_id in named else free), None):
            occupied[place] = 1
            named.add(class_id)
        yield place


def _around(corners: Array, caption: Size, image: Size) -> list[Place]:
    """Return the places above, below, right of and left of a polygon."""
    (height, width), (image_height, image_width) = caption, image
    points, half = np.nan_to_num(corners), np.array([width, height]) / 2
    outermost = points[[*points.argmin(0), *points.argmax(0)]]
    # A caption slides towards the middle of its box for as long as it still touches its corner.
    left, top, right, bottom = (
        points.mean(0).clip(outermost - half, outermost + half) - half
    ).tolist()
    (min_x, min_y), (max_x, max_y) = points.min(0).tolist(), points.max(0).tolist()
    places = []
    for x, y in (
        (top[0], min_y - height - 1),
        (bottom[0], max_y + 2),
        (max_x + 2, right[1]),
        (min_x - width - 1, left[1]),
    ):
        x, y = int(max(min(x, image_width - width), 0)), int(max(min(y, image_height - height), 0))
        places.append(np.s_[y : y + height, x : x + width])
    return places
