"""Network sources: what is shown of an address, logins, TLS and live playlists."""

import json
import shutil
import socket
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support import videos
from tests.support.videos import camera, file_server, number_of, write_video
from yolo_deploy.core.redaction import redacted_name


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small()) as detector:
        yield detector


@pytest.mark.parametrize(
    "text, shown",
    [
        ("rtmp://cam/live/KEY", "rtmp://cam"),
        ("cannot open https://cam:8443?TOKEN: refused", "cannot open https://cam:8443: refused"),
        ("rtsp://me:p@ss@[::1]:554/user=me&password=abc", "rtsp://[::1]:554"),
        ("'srt://10.0.0.1:9?passphrase=a@b&x=1'", "'srt://10.0.0.1:9'"),
        ("https://cdn.example/i/KEY@123/a.m3u8", "https://cdn.example"),
        ("rtsp://me:p@ss/w#rd@cam:554/a", "rtsp://***"),
        ("rtsp://me:123/456@cam", "rtsp://***"),
        ("rtsp://me:abc", "rtsp://***"),
        ("rtsp//me:abc@cam.local/a", "rtsp://cam.local"),
        ("rtsp:/me:abc@cam/KEY does not exist", "rtsp://cam does not exist"),
        ("me:abc@10.0.0.1/a or 10.0.0.1:554/KEY", "10.0.0.1 or 10.0.0.1:554"),
        ("C:/photos/a@2x.png and my.py:build", "C:/photos/a@2x.png and my.py:build"),
        ("Fetch https://a.example/yolo.weights.", "Fetch https://a.example/yolo.weights."),
    ],
)
def test_an_error_shows_only_the_scheme_host_and_port(text, shown):
    assert str(yd.YoloDeployError(text)) == str(yd.YoloDeployError(shown)) == shown


def test_keys_reach_no_output_and_sources_keep_distinct_names(run, small, detector, tmp_path):
    write_video(tmp_path / "SECRET.mkv", 2)
    with file_server(tmp_path) as host:
        addresses = [f"{host}/SECRET.mkv", f"{host}/SECRET.mkv?SECRET", f"{host}/SECRET/gone"]
        result = run("detect", small(), *addresses, "--json", "--save", "out")
        frames = [*detector.stream(*addresses[:2])]
    names = {json.loads(line)["source"] for line in result.out.splitlines()}
    assert names == {frame.source.name for frame in frames} == {host, f"{host} (2)"}
    assert f"cannot open {host} (3): Server returned 404" in result.err
    assert len(saved := [*Path("out").iterdir()]) == 2
    assert "SECRET" not in f"{result.out} {result.err} {saved} {frames}"


@pytest.mark.parametrize(
    "command, status",
    [
        ("ADDRESS", 2),
        ("doctor ADDRESS", 2),
        ("export ADDRESS", 1),
        ("detect ONNX ONNX --device=ADDRESS", 1),
        ("inspect ONNX ADDRESS", 2),
        ("detect ADDRESS ONNX", 1),
        ("detect ONNX ONNX --save ADDRESS", 1),
        ("classify ONNX ADDRESS", 1),
    ],
)
def test_a_misplaced_address_is_not_shown(run, small, command, status):
    address = "rtsp://me:SECRET SECRET@127.0.0.1:9/SECRET's SECRET?SECRET"
    words = (w.replace("ADDRESS", address).replace("ONNX", str(small())) for w in command.split())
    result = run(*words)
    assert result.status == status
    assert "rtsp://127.0.0.1:9" in result.err and "SECRET" not in result.err


@pytest.mark.parametrize("character, escape", [("#", "%23"), ("/", "%2F"), ("?", "%3F")])
def test_a_password_that_would_cut_the_address_short(detector, monkeypatch, character, escape):
    monkeypatch.setattr(videos, "PASSWORD", f"ab{character}c@d")
    with camera() as address:
        # With this login, a reader that takes the user's name for the host still stays here.
        host = address.rpartition("@")[2].removesuffix("/video")
        with pytest.raises(yd.YoloDeployError, match=escape) as raised:
            next(detector.stream(f"http://{host}{character}x@{host}/video"))
        assert host not in str(raised.value)
        with detector.stream(address.replace(f"b{character}c@", f"b{escape}c%40")) as stream:
            assert next(stream).source.name == f"http://{host}"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server's context, and the file of its certificate for 127.0.0.1."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=camera -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context, str(folder / "cert.pem")


def write_playlist(folder, kind="", ending=""):
    """Three segments of ten frames, at 50 frames a second."""
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", kind]
    for number in range(3):
        write_video(folder / f"{number}.ts", 10, 50, ticks=range(10 * number + 5, 99))
        lines += ["#EXTINF:0.2,", f"{number}.ts"]
    (folder / "a.m3u8").write_text("\n".join([*lines, ending, ""]))


@pytest.mark.parametrize("name, count", [("0.ts", 10), ("a.m3u8", 30)])
def test_https_is_verified(detector, tls, tmp_path, monkeypatch, name, count):
    write_playlist(tmp_path, ending="#EXT-X-ENDLIST")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with file_server(tmp_path, tls[0]) as host:
        with pytest.raises(yd.YoloDeployError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            next(detector.stream(f"{host}/{name}"))
        monkeypatch.setenv("SSL_CERT_FILE", tls[1])
        assert len([*detector.stream(f"{host}/{name}")]) == count
        with pytest.raises(yd.YoloDeployError, match="does not match hostname") as raised:
            next(detector.stream(f"{host.replace('127.0.0.1', 'localhost')}/{name}"))
    assert name not in "".join(traceback.format_exception(raised.value))


def test_rtsps_is_verified(detector, tls, monkeypatch):
    def refuse_two_logins():
        for _ in range(2):
            with suppress(OSError), tls[0].wrap_socket(server.accept()[0], True) as connection:
                connection.recv(4096)
                connection.sendall(b"RTSP/1.0 403 Forbidden\r\nCSeq: 1\r\n\r\n")

    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=refuse_two_logins, daemon=True).start()
        address = f"rtsps://127.0.0.1:{server.getsockname()[1]}/main"
        with pytest.raises(yd.YoloDeployError, match="certificate is not trusted"):
            next(detector.stream(address))
        monkeypatch.setenv("SSL_CERT_FILE", tls[1])
        with pytest.raises(yd.YoloDeployError, match=r"403.*Check the login"):
            next(detector.stream(address))


@pytest.mark.parametrize("kind", ["", "#EXT-X-PLAYLIST-TYPE:EVENT"])
def test_a_playlist_is_live_until_it_ends(detector, tmp_path, kind):
    write_playlist(tmp_path, kind)
    (tmp_path / "all.m3u8").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\na.m3u8\n")
    with file_server(tmp_path) as host, detector.stream(f"{host}/all.m3u8") as stream:
        frames = [*islice(stream, 1)]
        assert frames[0].source.is_live
        with (tmp_path / "a.m3u8").open("a") as playlist:
            playlist.write("#EXT-X-ENDLIST\n")
        frames += (time.sleep(0.03) or frame for frame in stream)
    assert [number_of(frame.image) for frame in frames] == [frame.index % 10 for frame in frames]
    assert frames[-1].index == 29 and frames[-1].time > 0.4
    assert frames[0].source.dropped == 30 - len(frames) > 0


@pytest.mark.parametrize(
    "address, shown",
    [
        ("localhost:1/live/SECRET?token=SECRET", "localhost:1"),
        ("camera.example:554/SECRET", "camera.example:554"),
        ("rtsp://john.doe:1234/SECRET@camera", "rtsp://***"),
        ("shots/12:30/a.jpg", "shots/12:30/a.jpg"),
    ],
)
def test_what_is_shown_of_an_address_that_is_hard_to_tell(address, shown):
    assert redacted_name(address) == shown
