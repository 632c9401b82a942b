"""A data-parallel training loop for torchrun, on gloo. Rank 1 has a slow function that the other lacks."""

import time

import torch
import torch.distributed as dist

STEPS = 20


def repair_labels():
    """Takes its time by the clock, so that it stands out on a machine of any speed."""
    deadline = time.perf_counter() + 0.15
    while time.perf_counter() < deadline:
        pass


def load_batch():
    if dist.get_rank() == 1:
        repair_labels()
    return torch.randn(64, 256)


def train_step(model, batch):
    model(batch).square().mean().backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)


def main():
    dist.init_process_group("gloo")
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8))
    for _ in range(STEPS):
        train_step(model, load_batch())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
