"""Official weights are downloaded, checked and cached. The tests' server is on loopback."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import yolo_deploy as yd
from yolo_deploy.importers.darknet import official
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.model import describe, load_darknet
from yolo_deploy.importers.darknet.weights import parameter_count
from yolo_deploy.io.datasets import load_dataset

SIZE = 20 + 4 * parameter_count(BUILT_IN["yolov3-tiny"]())
ZEROS = b"\0\0\0\0\2".ljust(SIZE, b"\0")


@pytest.fixture
def server(tmp_path, monkeypatch):
    folder, requests = tmp_path / "served", []
    folder.mkdir()
    faults = []
    monkeypatch.setattr(official, "_PAUSES", (0, 0, 0), raising=False)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            """Each fault is a status. 200 promises the file and then breaks off."""
            if not faults:
                return super().do_GET()
            self.send_response(faults.pop(0))
            self.send_header("Content-Length", str(SIZE))
            return self.end_headers()

        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("YOLO_DEPLOY_MIRROR", f"http://me:secret@127.0.0.1:{http.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        cache = tmp_path / ".cache/yolo-deploy/weights"
        yield SimpleNamespace(
            folder=folder, requests=requests, cache=cache, http=http, faults=faults
        )
        http.shutdown()


def test_export_by_name_downloads_once(run, server, data):
    (server.folder / "yolov4-tiny.weights").symlink_to(data / "models/yolov4-tiny.weights")
    result = run("export", "yolov4-tiny")
    assert "downloading yolov4-tiny.weights" in result.err
    detector = yd.Detector(result.out.strip())
    found = detector(data / "media/dog.jpg")
    assert {"dog", "bicycle", "truck"} <= {detector.labels[i] for i in found.class_id}
    assert detector.labels == load_dataset(data / "coco-val/annotations.json").classes
    load_darknet("yolov4-tiny")
    assert server.requests == ["/yolov4-tiny.weights"]


@pytest.mark.parametrize(
    "content, checksum, message",
    [
        (None, False, "the server answered 404"),
        (ZEROS[:-4000], False, f"sent {SIZE - 4000:,} bytes, not {SIZE:,}"),
        (b"<html>Sign in</html>", False, "sent 20 bytes"),
        (ZEROS[:-1] + b"\1", True, "wrong checksum"),
    ],
    ids=["missing", "short", "a page", "altered"],
)
def test_a_bad_download_is_not_kept(run, server, monkeypatch, content, checksum, message):
    if checksum:
        release = official.OFFICIAL["yolov3-tiny"]._replace(sha1=hashlib.sha1(ZEROS).hexdigest())
        monkeypatch.setitem(official.OFFICIAL, "yolov3-tiny", release)
    if content:
        (server.folder / "yolov3-tiny.weights").write_bytes(content)
    result = run("export", "yolov3-tiny")
    assert result.status == 1
    assert message in result.err
    assert "secret" not in result.err
    assert not list(server.cache.iterdir())


def test_a_download_that_fails_briefly_is_tried_again(server):
    (server.folder / "yolov3-tiny.weights").write_bytes(ZEROS)
    server.faults += [503, 200]
    assert load_darknet("yolov3-tiny").files[0].read_bytes() == ZEROS
    assert len(server.requests) == 3


def test_each_address_is_tried_in_turn(server, monkeypatch):
    release = official.OFFICIAL["yolov3-tiny"]
    assert "https://data.pjreddie.com/files/yolov3-tiny.weights" in release.urls
    for place, content in (("page", b"<html>Moved</html>"), ("good", ZEROS)):
        (server.folder / place).mkdir()
        (server.folder / place / "yolov3-tiny.weights").write_bytes(content)
    host = f"http://127.0.0.1:{server.http.server_port}"
    urls = tuple(f"{host}/{place}/yolov3-tiny.weights" for place in ("gone", "page", "good"))
    monkeypatch.setitem(official.OFFICIAL, "yolov3-tiny", release._replace(urls=urls))
    monkeypatch.delenv("YOLO_DEPLOY_MIRROR")
    assert load_darknet("yolov3-tiny").files[0].read_bytes() == ZEROS


def test_offline_it_says_what_to_fetch_and_where_to_put_it(run, server):
    server.http.shutdown()
    server.http.server_close()
    place = server.cache / "yolov3-tiny.weights"
    error = run("export", "yolov3-tiny").err
    assert "the server cannot be reached" in error
    assert f"Fetch {official.OFFICIAL['yolov3-tiny'].url} yourself and save it as {place}" in error
    place.write_bytes(ZEROS)
    assert load_darknet("yolov3-tiny").files == (place,)


def test_what_cannot_work_is_refused_before_the_download(run, server, tmp_path):
    (tmp_path / "two.names").write_text("a\nb\n")
    assert "another number of classes" in run("export", "yolov4", "--names", "two.names").err
    assert "no official download" in run("export", "darknet53-se").err
    assert run("export", "yolov4", "--size", "100").status == 1
    assert not server.requests


@pytest.mark.parametrize("name", official.OFFICIAL)
def test_each_release_has_its_networks_classes(name):
    spec, labels = describe(BUILT_IN[name]()), official.OFFICIAL[name].labels
    assert len(set(labels)) == (len(spec.labels) if spec.heads else 0)
