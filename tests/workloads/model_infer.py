"""Python pre-processing alternating with a real model, with every library left at its defaults.

Usage: model_infer.py resnet18|bert|minilm|tensorflow [SECONDS]
"""

import sys
import time
from pathlib import Path

import models
from stopwatch import timed

TOKENS = 64
WORDS = [f"Word{number % 977}," for number in range(1000)]


def torch_model(name):
    import torch

    torch.set_grad_enabled(False)
    if name == "resnet18":
        model, inputs = models.resnet18(), torch.rand(1, 3, 224, 224)
    else:
        model, inputs = models.bert_base(), torch.randint(1000, 30_000, (1, TOKENS))
    return lambda: model(inputs)


def onnx_model(_name):
    import onnxruntime

    session, inputs = onnxruntime.InferenceSession(models.minilm_onnx_path()), models.minilm_inputs(TOKENS)
    return lambda: session.run(None, inputs)


def tensorflow_model(_name):
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples" / "bert"))
    from bert_tensorflow import encoder

    encode = encoder(tokens=TOKENS, layers=4)
    encode()  # Tracing takes seconds.
    return encode


# How to build each model, and how many texts give pre-processing a fair share of the time.
MODELS = {
    "resnet18": (torch_model, 120),
    "bert": (torch_model, 200),
    "minilm": (onnx_model, 40),
    "tensorflow": (tensorflow_model, 120),
}


def preprocess(texts):
    counts = {}
    for _ in range(texts):
        for word in WORDS:
            token = word.lower().strip(",")
            counts[token] = counts.get(token, 0) + 1
    return counts


def forward(model):
    return model()


def main():
    build, texts = MODELS[sys.argv[1]]
    model = build(sys.argv[1])
    end = time.monotonic() + float(sys.argv[2] if len(sys.argv) > 2 else 5)
    while time.monotonic() < end:
        timed("preprocess", preprocess, texts)
        timed("forward", forward, model)


main()
