"""A DataLoader whose two workers mostly wait in `read_file`, for a quick model."""

import time

import torch
from stopwatch import timed

torch.set_num_threads(1)


def read_file():
    time.sleep(0.015)


def decode():
    end = time.perf_counter() + 0.001
    while time.perf_counter() < end:
        sum(range(100))
    return torch.ones(512)


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        read_file()
        return decode()


def next_batch(batches):
    return next(batches)


def infer(batch):
    for _ in range(10):
        batch @ weights


weights = torch.ones(512, 512)
batches = iter(torch.utils.data.DataLoader(Files(), batch_size=8, num_workers=2))
for _ in range(50):
    timed("infer", infer, timed("next_batch", next_batch, batches))
