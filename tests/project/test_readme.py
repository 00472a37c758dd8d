"""The README's commands, run as they are written. tests/cli/test_demo.py runs `make demo`'s."""

import re
import shlex
import shutil
from importlib import metadata
from pathlib import Path

import cv2

from tests.support.stored import STORED, write_data
from tests.support.videos import write_video
from yolo_deploy.importers.checkpoint import Checkpoint, load_trained
from yolo_deploy.importers.loading import SourceOptions
from yolo_deploy.importers.pytorch.unpickling import read_checkpoint
from yolo_deploy.training.run_folder import RunFolder

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text("utf-8")
# A later option takes the place of an earlier one.
BRIEFLY = {"bench": ["--seconds", 0], "train": ["--epochs", 1]}


def test_the_commands_and_the_program(run, tensorrt, tmp_path, capsys):
    trained = load_trained(read_checkpoint(path := STORED / "best-1.pt"), path, SourceOptions())
    RunFolder(tmp_path).save_best(Checkpoint(trained.model))
    for suffix in (".cfg", ".weights", ".names"):
        Path(f"best{suffix}").rename(f"my{suffix}")
    write_data(tmp_path)
    shutil.copytree("images", "photos")
    cv2.imwrite("photo.jpg", cv2.imread("images/0.bmp"))
    write_video(Path("clip.mp4"), 3)

    commands = re.findall(
        r"^yolo-deploy (.*)", "".join(re.findall(r"```sh(.*?)```", README, re.S)), re.M
    )
    for words in (shlex.split(command, comments=True) for command in commands):
        result = run(*words, *BRIEFLY.get(words[0], ()))
        assert result.status == 0, result.err
    for made in ("out/photo.jpg", "out/clip.mp4", "my.engine", "speed.html", "run/best.pt"):
        assert Path(made).stat().st_size > 1000

    exec(re.search(r"```python\n(.*?)```", README, re.S)[1], program := {})
    assert (len(program["found"]), len(program["people"])) == (2, 1)
    assert capsys.readouterr().out.startswith("[[")


def test_the_make_targets_and_the_extras_exist():
    manual = README + "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    targets = re.findall(r"(?:^|`)make ([a-z-]+)(?:`| +#)", manual, re.M)
    assert {*targets} <= {*re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)}
    extras = ",".join(re.findall(r'pip install "(?:\.|yolo-deploy)\[([\w,]+)\]', manual)).split(",")
    assert {*extras} <= {*metadata.metadata("yolo-deploy").get_all("Provides-Extra")}


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in anchors, (page.name, file, anchor)
