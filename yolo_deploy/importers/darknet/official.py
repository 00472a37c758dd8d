"""Download the official weights of a built-in network into the user's cache, once."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.layers import Architecture
from yolo_deploy.importers.darknet.weights import parameter_count
from yolo_deploy.io.files import cache_folder

MIRROR_VARIABLE = "YOLO_DEPLOY_MIRROR"
_MEGABYTE = 10**6
_HEADER_BYTES = (16, 20)
_PAUSES = (0, 0.5, 2)  # The seconds to wait before each round of attempts.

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
    """An official .weights file."""

    urls: tuple[str, ...]
    """The URLs that have served this file, in the order in which they are tried."""
    classes: str = ""
    """The class names, separated by commas."""
    sha1: str | None = None
    """The published checksum. A file that has none is checked by its exact size."""

    @property
    def url(self) -> str:
        return self.urls[0]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(filter(None, self.classes.split(",")))


def _pjreddie_urls(file: str) -> tuple[str, ...]:
    return f"https://data.pjreddie.com/files/{file}", f"https://pjreddie.com/media/files/{file}"


def _alexeyab_urls(file: str, first_release: str) -> tuple[str, ...]:
    releases = "https://github.com/AlexeyAB/darknet/releases/download"
    return f"{releases}/yolov4/{file}", f"{releases}/{first_release}/{file}"


OFFICIAL = {
    "yolov1": Release(_pjreddie_urls("yolov1/yolov1.weights"), _VOC),
    "yolov1-tiny": Release(_pjreddie_urls("yolov1/tiny-yolov1.weights"), _VOC),
    "darknet53": Release(_pjreddie_urls("darknet53.weights")),
    "yolov3": Release(
        _pjreddie_urls("yolov3.weights"), _COCO, "520878f12e97cf820529daea502acca380f1cb8e"
    ),
    "yolov3-spp": Release(_pjreddie_urls("yolov3-spp.weights"), _COCO),
    "yolov3-tiny": Release(_pjreddie_urls("yolov3-tiny.weights"), _COCO),
    "yolov4": Release(
        _alexeyab_urls("yolov4.weights", "darknet_yolo_v3_optimal"),
        _COCO,
        "0143deb6c46fcc7f74dd35bf3c14edc3784e99ee",
    ),
    "yolov4-tiny": Release(
        _alexeyab_urls("yolov4-tiny.weights", "darknet_yolo_v4_pre"),
        _COCO,
        "451caaab22fb9831aa1a5ee9b5ba74a35ffa5dcb",
    ),
}


def official_weights(architecture: Architecture) -> Path:
    """Return the path of a built-in network's official weights, downloading them if need be."""
    name = architecture.name
    if name not in OFFICIAL:
        raise YoloDeployError(f"{name} has no official download. Give its file with `weights=`.")
    if (values := parameter_count(architecture)) != parameter_count(BUILT_IN[name]()):
        raise YoloDeployError(
            f"the official {name} has another number of classes than `names=`. Give your own "
            "weights with `weights=`."
        )
    release, pooch = OFFICIAL[name], require("pooch", "export")
    file_name = release.url.rpartition("/")[2]
    mirror = os.environ.get(MIRROR_VARIABLE)
    urls = (f"{mirror.rstrip('/')}/{file_name}",) if mirror else release.urls
    path = cache_folder("weights") / file_name
    # Its log would repeat the progress bar, and ask the user to note a checksum.
    pooch.get_logger().setLevel(logging.WARNING)
    known_hash = release.sha1 and f"sha1:{release.sha1}"
    downloader = _downloader(pooch, file_name, 4 * values)
    failures: dict[str, Exception] = {}
    for pause in _PAUSES:
        pending = [url for url in urls if url not in failures or _is_transient(failures[url])]
        time.sleep(pause if pending else 0)
        for url in pending:
            try:
                pooch.retrieve(url, known_hash, file_name, path.parent, downloader=downloader)
                return path
            except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
                failures[url] = error
    causes = "; ".join(dict.fromkeys(map(_cause, failures.values())))
    stale = f" The copy in {path.parent} has the wrong checksum." if path.exists() else ""
    raise YoloDeployError(
        f"cannot download the weights of {name}: {causes}.{stale}\n"
        f"Fetch {release.url} yourself and save it as {path}, or give it with `weights=`."
        + "".join(f"\nIt has also been served at {url}." for url in release.urls[1:])
    )


def _is_transient(error: Exception) -> bool:
    """Return whether another attempt could succeed, as after a broken connection."""
    exceptions = require("requests", "export").exceptions
    if isinstance(error, exceptions.HTTPError):
        return error.response.status_code in (408, 429, *range(500, 600))
    broken = (exceptions.ConnectionError, exceptions.Timeout, exceptions.ChunkedEncodingError)
    return isinstance(error, broken)


def _downloader(pooch: Any, title: str, size: int) -> Callable[..., None]:
    """Return a downloader for pooch that shows progress, and expects `size` bytes of weights."""

    def download(url: str, target: str, _: object) -> None:
        with progress.step(f"downloading {title} (MB)", -(-size // _MEGABYTE)) as advance:
            pooch.HTTPDownloader(_ProgressBar(advance), _MEGABYTE)(url, target, None)
        if (received := Path(target).stat().st_size) - size not in _HEADER_BYTES:
            raise ValueError(f"the server sent {received:,} bytes, not {size + 20:,}")

    return download


class _ProgressBar:
    """Passes pooch's progress on to `advance`, in whole megabytes."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.total, self._advance = 0, advance

    def update(self, count: int) -> None:
        if count == _MEGABYTE:
            self._advance(1)

    def reset(self) -> None: ...

    def close(self) -> None: ...


def _cause(error: Exception) -> str:
    """Describe a failed download. The URL is left out, since a mirror's may hold a password."""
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
