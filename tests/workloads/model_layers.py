"""Runs a torch model with a stopwatch around every module, keyed by its path. The model's own is "".

Usage: model_layers.py distilgpt2|resnet18 [SECONDS]
"""

import sys
import time

import models
import stopwatch
import torch


def distilgpt2():
    """With random weights, which take as long as the trained ones and need no download."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=6)).eval()
    prompt = torch.randint(1000, 30_000, (1, 16))
    return model, lambda: model.generate(prompt, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)


def resnet18():
    model, image = models.resnet18(), torch.rand(1, 3, 224, 224)
    return model, lambda: model(image)


def add_stopwatch(path, module):
    def add(sign):
        stopwatch._seconds[path] = stopwatch._seconds.get(path, 0.0) + sign * time.perf_counter()

    module.register_forward_pre_hook(lambda *_: add(-1))
    module.register_forward_hook(lambda *_: add(1))


torch.set_grad_enabled(False)
model, run = {"distilgpt2": distilgpt2, "resnet18": resnet18}[sys.argv[1]]()
for path, module in model.named_modules():
    add_stopwatch(path, module)
end = time.monotonic() + float(sys.argv[2] if len(sys.argv) > 2 else 6)
while time.monotonic() < end:
    run()
