"""A short training loop whose loader cannot keep up: python examples/train.py [STEPS]

docs/symptoms.md walks through its report. It needs torch.
"""

import sys

import numpy as np
import torch

BATCH, SIDE = 32, 64


class Images(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        pixels = np.random.default_rng(index).integers(0, 256, SIDE * SIDE)
        scaled = [(pixel - 128) / 64 for pixel in pixels]
        return torch.tensor(scaled, dtype=torch.float32), index % 10


def main(steps):
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(SIDE * SIDE, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for images, labels in torch.utils.data.DataLoader(Images(steps * BATCH), BATCH, num_workers=1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 150)
