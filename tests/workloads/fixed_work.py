"""A fixed amount of work, whose wall time is printed, for measuring a profiler's slowdown.

Usage: fixed_work.py resnet18|bert|ping_pong REPEATS. A model's time includes importing torch and building it.
"""

import sys
import time

import models
import obedient


def torch_pass(name):
    import torch

    torch.set_grad_enabled(False)
    if name == "resnet18":
        model, inputs = models.resnet18(), torch.rand(1, 3, 224, 224)
    else:
        model, inputs = models.bert_base(), torch.randint(1000, 30_000, (1, 64))
    return lambda: model(inputs)


def main():
    name, repeats = sys.argv[1], int(sys.argv[2])
    start = time.perf_counter()
    if name == "ping_pong":
        obedient.ping_pong(repeats)
    else:
        run_pass = torch_pass(name)
        for _ in range(repeats):
            run_pass()
    print(f'{{"seconds": {time.perf_counter() - start}}}', flush=True)


if __name__ == "__main__":
    main()
