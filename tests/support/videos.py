"""Video files, an MJPEG camera and a file server, with frames that show their own number."""

import base64
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np

from yolo_deploy.io.images.synthetic import generated_scene

PASSWORD = "s3cret"


def numbered(number, size=(96, 64)):
    """Return a scene with the number's bits drawn along its top."""
    image = generated_scene(*size, seed=number % 5)
    bits = (number >> np.arange(8) & 1).astype(np.uint8) * 255
    image[:8, :64] = np.repeat(bits, 8)[:, None]
    return image


def number_of(image):
    """Read back the number that `numbered` drew."""
    return int((image[4, 4:64:8, 1] > 127) @ (1 << np.arange(8)))


def write_video(
    path, count, rate=25, ticks=None, rotation=0, hflip=False, options=None, aspect=1, codec="h264"
):
    """Write numbered frames. `ticks` gives their times, in units of 1 / `rate` seconds."""
    with av.open(f"file:{path}", "w", options=options) as file:
        stream = file.add_stream({"h264": "libx264"}.get(codec, codec), rate, {"g": "10"})
        file.metadata["title"] = "Cafe terrace"
        stream.codec_context.width, stream.codec_context.height = 96, 64
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(numbered(number), "bgr24")
            frame.pts = ticks[number] if ticks else number
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def read_video(path):
    """Return a video's frames, times and rate as OpenCV, an independent reader, sees them."""
    capture, frames, times = cv2.VideoCapture(str(path)), [], []
    while (result := capture.read())[0]:
        frames.append(result[1])
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    return frames, times, capture.get(cv2.CAP_PROP_FPS)


@contextmanager
def camera(frames_a_connection=10**9):
    """Serve an MJPEG camera that needs a login, and yield its URL.

    It hangs up after `frames_a_connection` frames.
    """
    stopped = threading.Event()
    login = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != login:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.end_headers()
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for number in range(frames_a_connection):
                    if stopped.is_set():
                        break
                    jpeg = cv2.imencode(".jpg", numbered(number, (97, 65)))[1].tobytes()
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n"
                    self.wfile.write(head.encode() + b"\r\n" + jpeg + b"\r\n")
                    time.sleep(0.005)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/video"
        finally:
            stopped.set()
            server.shutdown()


@contextmanager
def file_server(folder, tls=None):
    """Serve a folder's files, over TLS if given an SSLContext, and yield the server's URL."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.handle_error = lambda *_: None  # A client that distrusts it hangs up.
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
