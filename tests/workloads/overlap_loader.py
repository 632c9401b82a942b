"""A PyTorch DataLoader with a Python transform, in the manner of overlap.py and with its arguments.

  compute-bound   `augment`, in the loader's worker, takes 0.6 of the time of `train_step`.
  input-bound     It takes 1.6 times as long.

Both stages do real work, and watch the clock only to know how much of it.
"""

import sys
import time

import torch

FACTORS = {name: float(factor) for name, factor in (word.split("=") for word in sys.argv[2:])}
BATCH, STEPS, STEP_SECONDS = 8, 60, 0.03
LOAD_SECONDS = {"compute-bound": 0.6, "input-bound": 1.6}[sys.argv[1]] * STEP_SECONDS / BATCH

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))


def augment():
    end = time.perf_counter() + LOAD_SECONDS * FACTORS.get("augment", 1.0)
    while time.perf_counter() < end:
        sum([k % 7 for k in range(200)])


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        augment()
        return torch.ones(64), index % 10


def train_step(inputs, labels):
    end = time.perf_counter() + STEP_SECONDS * FACTORS.get("train_step", 1.0)
    while time.perf_counter() < end:
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()


train_step(torch.ones(BATCH, 64), torch.zeros(BATCH, dtype=torch.long))
start = time.monotonic()
for batch in torch.utils.data.DataLoader(Data(), batch_size=BATCH, num_workers=1):
    train_step(*batch)
end = time.monotonic()
print(f"{end - start} {start:.6f},{end:.6f}")
