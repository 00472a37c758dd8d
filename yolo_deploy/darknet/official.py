"""The makers' weights for the built-in networks, downloaded once into the user's cache."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from yolo_deploy.darknet.architectures import BUILT_IN
from yolo_deploy.darknet.layers import Architecture
from yolo_deploy.darknet.weights import parameter_count
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.extras import require
from yolo_deploy.files import cache_folder
from yolo_deploy.progress import Reporter

MIRROR_VARIABLE = "YOLO_DEPLOY_MIRROR"
_MEGABYTE = 10**6
_HEADER_BYTES = (16, 20)

_VOC = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,"
    "person,pottedplant,sheep,sofa,train,tvmonitor"
)
_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)


class Release(NamedTuple):
    url: str
    classes: str = ""
    sha1: str | None = None
    """Where none is published, the exact size is the check."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(filter(None, self.classes.split(",")))


_REDMON = "https://pjreddie.com/media/files"
_BOCHKOVSKIY = "https://github.com/AlexeyAB/darknet/releases/download/yolov4"
OFFICIAL = {
    "yolov1": Release(f"{_REDMON}/yolov1/yolov1.weights", _VOC),
    "yolov1-tiny": Release(f"{_REDMON}/yolov1/tiny-yolov1.weights", _VOC),
    "darknet53": Release(f"{_REDMON}/darknet53.weights"),
    "yolov3": Release(
        f"{_REDMON}/yolov3.weights", _COCO, "520878f12e97cf820529daea502acca380f1cb8e"
    ),
    "yolov3-spp": Release(f"{_REDMON}/yolov3-spp.weights", _COCO),
    "yolov3-tiny": Release(f"{_REDMON}/yolov3-tiny.weights", _COCO),
    "yolov4": Release(
        f"{_BOCHKOVSKIY}/yolov4.weights", _COCO, "0143deb6c46fcc7f74dd35bf3c14edc3784e99ee"
    ),
    "yolov4-tiny": Release(
        f"{_BOCHKOVSKIY}/yolov4-tiny.weights", _COCO, "451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb"
    ),
}


def official_weights(architecture: Architecture, reporter: Reporter) -> Path:
    name = architecture.name
    if name not in OFFICIAL:
        raise YoloDeployError(f"{name} has no official download. Give its file with --weights.")
    if (values := parameter_count(architecture)) != parameter_count(BUILT_IN[name]()):
        raise YoloDeployError(
            f"the official {name} has another number of classes than --names. Give your own "
            "weights with --weights."
        )
    release, pooch = OFFICIAL[name], require("pooch", "export")
    file_name = release.url.rpartition("/")[2]
    mirror = os.environ.get(MIRROR_VARIABLE)
    url = f"{mirror.rstrip('/')}/{file_name}" if mirror else release.url
    path = cache_folder("weights") / file_name
    # Its log would repeat the progress bar, and ask the user to note a checksum.
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        known_hash = release.sha1 and f"sha1:{release.sha1}"
        downloader = _downloader(pooch, file_name, 4 * values, reporter)
        pooch.retrieve(url, known_hash, file_name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
        stale = f" The copy in {path.parent} has the wrong checksum." if path.exists() else ""
        raise YoloDeployError(
            f"cannot download the weights of {name}: {_cause(error)}.{stale}\n"
            f"Fetch {release.url} yourself and save it as {path}, or give it with --weights."
        ) from error
    return path


def _downloader(pooch: Any, title: str, size: int, reporter: Reporter) -> Callable[..., None]:
    def download(url: str, target: str, _: object) -> None:
        with reporter.task(f"downloading {title} (MB)", -(-size // _MEGABYTE)) as advance:
            pooch.HTTPDownloader(_Progress(advance), _MEGABYTE)(url, target, None)
        if (received := Path(target).stat().st_size) - size not in _HEADER_BYTES:
            raise ValueError(f"the server sent {received:,} bytes, not {size + 20:,}")

    return download


class _Progress:
    """What pooch expects of a progress bar."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.total, self._advance = 0, advance

    def update(self, count: int) -> None:
        if count == _MEGABYTE:
            self._advance(1)

    def reset(self) -> None: ...

    def close(self) -> None: ...


def _cause(error: Exception) -> str:
    """Without the address, since a mirror's may hold a password."""
    requests = require("requests", "export")
    if isinstance(error, requests.HTTPError):
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    if isinstance(error, requests.RequestException):
        return f"the transfer failed ({type(error).__name__})"
    if "does not match the known hash" in str(error):
        return "what the server sent has the wrong checksum"
    return getattr(error, "strerror", None) or str(error)
