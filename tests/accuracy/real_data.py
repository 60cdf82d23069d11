"""Real data that ships with the project or with scikit-learn, and a small network trained on it."""

import numpy as np
from PIL import Image

from convert.data.images import PHOTOGRAPHS

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DIGITS_NET = """
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1))

    def forward(self, x):
        return (self.body(x) + x).relu()

def build():
    first = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU())
    return nn.Sequential(first, Block(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(256, 10))
"""
DIGITS_RECIPE = """
source = "net.py:build"
weights = "net.pt"
inputs = ["input:1x1x8x8"]
task = "classification"
labels = "labels.txt"

[preprocessing]
crop = 8
mean = 0
std = 1
"""
_SUBJECTS = (
    "The film",
    "This sequel",
    "Her new novel",
    "The second act",
    "The lead's performance",
    "Its score",
)
_OPINIONS = {
    "positive": (
        *(
            "is a warm and witty delight.",
            "left the whole audience cheering.",
            "is far better than it has to be.",
        ),
        *(
            "never takes a wrong step.",
            "is slow at first, but deeply rewarding.",
            "will be remembered fondly.",
        ),
        *("made me laugh and then cry.", "is not bad at all."),
    ),
    "negative": (
        *(
            "is a tedious mess.",
            "wastes a fine cast.",
            "had me checking my watch.",
            "is not worth the ticket.",
        ),
        *(
            "starts well, and then falls apart.",
            "tries hard to be clever, and fails.",
            "is flat and forgettable.",
        ),
        "could have used another draft.",
    ),
}
# Model-labelled: each opinion was written for its class.
REVIEWS = [(f"{it} {said}", label) for label, each in _OPINIONS.items() for said in each for it in _SUBJECTS]


def train_on_digits(folder):
    """Writes a recipe, its checkpoint, and a folder for each class of 360 other pictures.

    Returns those as arrays, their labels, and the network's logits.
    """
    import torch
    from sklearn.datasets import load_digits

    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    pixels, labels = (digits.images[order] * 15).astype(np.uint8), digits.target[order]
    inputs, targets = torch.tensor(pixels[:, None] / 255, dtype=torch.float32), torch.tensor(labels)
    exec(DIGITS_NET, module := {})
    torch.manual_seed(0)
    net = module["build"]()
    optimizer = torch.optim.Adam(net.parameters(), 3e-3)
    for rows in torch.randint(360, 1797, (200, 64)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(inputs[rows]), targets[rows]).backward()
        optimizer.step()
    torch.save(net.state_dict(), folder / "net.pt")
    for name, text in {
        "net.py": DIGITS_NET,
        "digits.toml": DIGITS_RECIPE,
        "labels.txt": "\n".join(DIGITS),
    }.items():
        (folder / name).write_text(text)
    for at in range(360):
        (folder / "test" / DIGITS[labels[at]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[at]).save(folder / "test" / DIGITS[labels[at]] / f"{at}.png")
    return inputs[:360].numpy(), labels[:360], net(inputs[:360]).detach().numpy()


def crops(folder, count, seed=0):
    """Of the built-in photographs."""
    folder.mkdir()
    rng = np.random.default_rng(seed)
    for at in range(count):
        with Image.open(PHOTOGRAPHS[at % len(PHOTOGRAPHS)]) as photo:
            side = int(min(photo.size) * rng.uniform(0.4, 1))
            left, top = (int(rng.integers(size - side + 1)) for size in photo.size)
            photo.crop((left, top, left + side, top + side)).save(folder / f"{at}.png")
    return folder
