"""Checkpoints in the format from before PyTorch 1.6."""

import pytest
import torch

import yolo_deploy as yd
from yolo_deploy.importers.pytorch.unpickling import read_checkpoint


def test_views_and_types_are_read_and_a_short_file_is_refused(tmp_path):
    matrix = torch.arange(12.0).reshape(3, 4)
    tensors = [matrix, matrix.T[1:], matrix.half(), matrix > 3, torch.tensor(7), torch.zeros(0)]
    saved = {"tensors": [*tensors, torch.nn.Parameter(matrix.bfloat16())], "epoch": 3}
    torch.save(saved, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(path), saved, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(yd.YoloDeployError, match="is cut short"):
        read_checkpoint(path)
