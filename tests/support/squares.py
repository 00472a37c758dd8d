"""A detector of coloured squares that trains in a second or two, with any activation."""

import cv2
import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from tests.support.models import conv
from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import write_weights

SIDE, CELL, SQUARE, OBJECTS = 64, 16, 12, 4
_STEPS, _BATCH = 80, 8


def scene(seed):
    """Return a BGR image and its rows of left, top, right, bottom and class."""
    random = np.random.default_rng(seed)
    image, rows = random.integers(60, 140, (SIDE, SIDE, 3), np.uint8), []
    for cell in random.choice((SIDE // CELL) ** 2, OBJECTS, replace=False):
        x, y = CELL * np.array(divmod(cell, SIDE // CELL)) + random.integers(0, 5, 2)
        class_id = random.integers(3)
        image[y : y + SQUARE, x : x + SQUARE] = 20 + 230 * (np.arange(3) == class_id)
        rows.append((x, y, x + SQUARE, y + SQUARE, class_id))
    return image, np.array(rows)


def write_images(folder):
    for seed in range(12):
        cv2.imwrite(str(folder / f"{seed}.png"), scene(seed)[0])
    return folder


def write_trained_model(folder, activation, first_activation):
    """Return the cfg, with weights beside it. It has one of YOLOv4's CSP blocks and a pool."""
    text = f"[net]\nwidth={SIDE}\nheight={SIDE}\nchannels=3\n"
    text += conv(16, 3, 2, first_activation) + conv(16, 3, 2, activation)
    text += conv(8, 1, 1, activation) + "[route]\nlayers=1\n"
    text += conv(16, 1, 1, "linear") + "[shortcut]\nfrom=1\n" + conv(8, 1, 1, activation)
    text += "[route]\nlayers=-1,2\n" + conv(16, 1, 1, activation) + "[maxpool]\nsize=2\nstride=2\n"
    text += conv(32, 2, 2, activation).replace("pad=1", "pad=0") + conv(8, 1, 1, "linear", 0)
    cfg = folder / "squares.cfg"
    cfg.write_text(f"{text}[yolo]\nclasses=3\nnum=1\nanchors={SQUARE},{SQUARE}\n")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = DarknetNetwork(read_cfg(cfg))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Steps this small spend their time waiting for other threads.
    try:
        _train(network)
    finally:
        torch.set_num_threads(threads)
    write_weights(cfg.with_suffix(".weights"), network.darknet_weights())
    return cfg


def _train(network):
    optimizer = torch.optim.Adam(network.parameters())
    batches = [_batch(range(100 * n, 100 * n + _BATCH)) for n in range(1, 21)]
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / _STEPS)
        pixels, targets = batches[step % len(batches)]
        (head,) = network(pixels)
        losses = binary_cross_entropy_with_logits(head, targets, reduction="none")
        optimizer.zero_grad()
        (losses[:, 4].sum() + (losses * (targets[:, 4:5] > 0.5)).sum()).backward()
        optimizer.step()


def _batch(seeds):
    """Return the pixels, and what the sigmoid of each value of the head should be."""
    images, targets = [], np.full((len(seeds), 8, SIDE // CELL, SIDE // CELL), 0.02, np.float32)
    for target, (image, rows) in zip(targets, map(scene, seeds), strict=True):
        images.append(image[..., ::-1].transpose(2, 0, 1) / np.float32(255))
        for left, top, _, _, class_id in rows:
            (column, x), (row, y) = (divmod(edge + SQUARE // 2, CELL) for edge in (left, top))
            # Scores stay well below 1, where a wrong logit would no longer move them.
            target[:5, row, column] = x / CELL, y / CELL, 0.5, 0.5, 0.85
            target[5 + class_id, row, column] = 0.85
    return torch.from_numpy(np.stack(images)), torch.from_numpy(targets)
