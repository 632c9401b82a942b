"""A data-parallel training loop for torchrun, on gloo. Rank 1 has a slow function that the other lacks."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = 20


def seconds_since_exec():
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def repair_labels(seconds):
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


def load_batch(slow_seconds):
    if dist.get_rank() == 1:
        repair_labels(slow_seconds)
    return torch.randn(64, 256)


def train_step(model, batch):
    model(batch).square().mean().backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)


def main():
    dist.init_process_group("gloo")
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8))
    # Longer in all than start-up, which is where a noisy machine makes the ranks differ most.
    slow_seconds = (1 + seconds_since_exec()) / STEPS
    for _ in range(STEPS):
        train_step(model, load_batch(slow_seconds))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
