"""A YOLO from its architecture file, with random weights that find something."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.serving.tiny_models import new_picture

NAMES, SIDE = [f"thing {number}" for number in range(80)], 128


def exported_yolo(architecture):
    """Ultralytics' model and its ONNX file, in the current folder."""
    # It would look up hosts, send events, install packages, and keep its settings in the home folder.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(Path.cwd()))
    pillows_own, pytorchs_own, threads = Image.open, torch.save, torch.get_num_threads()
    import ultralytics

    Image.open = pillows_own  # its replacement installs a package when a file is no picture
    torch.save = pytorchs_own  # TorchScript cannot compile its replacement
    torch.manual_seed(0)
    library = ultralytics.YOLO(f"{architecture}.yaml")
    library.model.names = dict(enumerate(NAMES))
    _enliven(library.model)
    file = Path(library.export(format="onnx", imgsz=SIDE, simplify=False, opset=17, verbose=False))
    torch.set_num_threads(threads)
    return library, file


def _enliven(model):
    """As initialised, every score is near zero and the picture changes nothing."""
    pictures = [np.rot90(new_picture((SIDE, SIDE)), turns) for turns in range(4)]
    pictures += [np.where(np.arange(SIDE)[:, None, None] < 40, 114, each) for each in pictures]
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.3)
    with torch.no_grad():
        model.train()(torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255)
        for name, values in model.eval().named_parameters():
            if "cv3" in name and name.endswith(".2.weight"):
                values *= 30
            elif "cv2" in name and name.endswith(".2.bias"):
                values[:] = -(torch.arange(len(values)) % 16) / 2  # boxes smaller than the picture
