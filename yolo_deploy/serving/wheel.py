"""Pack this copy of yolo-deploy as a wheel, so Triton runs the same code as the packager."""

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import install_command
from yolo_deploy.io.files import shipped_folder
from yolo_deploy.serving.folder import source_files

_WHEEL_METADATA = (
    b"Wheel-Version: 1.0\nGenerator: yolo-deploy\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def build_wheel() -> tuple[str, bytes]:
    """Return the wheel's file name and content.

    An installed copy has no pyproject.toml for a build tool to read, so the archive is put together
    here. Its version and dependencies are those that pip recorded when it installed this copy.
    """
    try:
        installed = metadata.distribution("yolo-deploy")
    except metadata.PackageNotFoundError as error:
        raise UnavailableError(
            "a Triton package carries a copy of yolo-deploy, which is not installed. "
            f"Run {install_command('cpu')}."
        ) from error
    stem = f"yolo_deploy-{installed.version}"
    folders = {"yolo_deploy": Path(__file__).parents[1]}
    folders |= {f"yolo_deploy/{name}": shipped_folder(name) for name in ("plugins", "configs")}
    files = {
        f"{prefix}/{name}": content
        for prefix, folder in folders.items()
        for name, content in source_files(folder)
    }
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            files[f"{stem}.dist-info/{name}"] = text.encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL_METADATA
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(content)},{len(content)}" for name, content in files.items()]
    files[record] = "\n".join([*rows, f"{record},,\n"]).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def _digest(content: bytes) -> str:
    """Return a file's SHA-256 in the form that a wheel's RECORD lists it."""
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
