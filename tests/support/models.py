"""Small Darknet networks that the tests write for themselves."""

from pathlib import Path

from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.random_weights import random_weights
from yolo_deploy.importers.darknet.weights import write_weights

KINDS = ("yolo", "new_coords", "gaussian", "region", "detection")


def conv(filters, size=1, stride=1, activation="leaky", normalize=1):
    return (
        f"[convolutional]\nbatch_normalize={normalize}\nfilters={filters}\nsize={size}\n"
        f"stride={stride}\npad=1\nactivation={activation}\n\n"
    )


def small_cfg(kind="yolo", classes=3, width=96, height=64, net=""):
    """Return a cfg with most activations and layers, and one or two heads of this kind."""
    text = f"[net]\nbatch=64\nwidth={width}\nheight={height}\n{net}\nchannels=3\n\n"
    text += conv(8, 3, 2, "mish") + conv(8, 3, 2, "swish")
    text += "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n\n" + conv(8, 3, 1, "relu6")
    text += "[shortcut]\nfrom=-3\nactivation=linear\n\n[maxpool]\nsize=2\nstride=2\n\n"
    text += conv(16, 3, 2) + "[maxpool]\nsize=2\nstride=1\n\n" + conv(16, activation="relu")
    if kind == "classifier":
        return text + "[avgpool]\n\n" + conv(classes, 1, 1, "linear", 0) + "[softmax]\ngroups=1\n"
    if kind == "detection":
        text += "[local]\nfilters=4\nsize=3\npad=1\nactivation=leaky\n\n"
        text += f"[connected]\noutput={9 * (classes + 10)}\nactivation=logistic\n\n"
        return text + f"[detection]\nclasses={classes}\ncoords=4\nside=3\nnum=2\nsqrt=1\n"
    filters = 2 * (classes + (9 if kind == "gaussian" else 5))
    project = conv(filters, 1, 1, "logistic" if kind == "new_coords" else "linear", 0)
    if kind == "region":
        text += "[reorg]\nstride=2\n\n" + project
        return text + f"[region]\nanchors=0.5,1, 1.5,1\nclasses={classes}\nnum=2\nsoftmax=1\n"
    head = (
        f"[{'Gaussian_yolo' if kind == 'gaussian' else 'yolo'}]\nclasses={classes}\nnum=3\n"
        f"anchors=10,14, 23,17, 37,48\nnew_coords={int(kind == 'new_coords')}\n"
    )
    text += project + head + "mask=1,2\nscale_x_y=1.1\n\n"
    text += "[route]\nlayers=-3\n\n[upsample]\nstride=2\n\n[route]\nlayers=-1,5\n\n"
    return text + project + head + "mask=0,1\nscale_x_y=1.2\nnms_kind=greedynms\n"


def write_model(folder, text, name="small"):
    """Write a cfg with random weights beside it, and return its path."""
    cfg = Path(folder, f"{name}.cfg")
    cfg.write_text(text)
    write_weights(cfg.with_suffix(".weights"), random_weights(read_cfg(cfg)))
    return cfg
