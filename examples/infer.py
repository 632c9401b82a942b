"""A small text classifier whose slow part is not the one that a CPU profile points at.

The matrix products use every core, so they look large in summed CPU time. But the tokeniser runs on one core
while the others idle, and takes more of the wall clock. docs/tutorial.md makes this script faster.
"""

import numpy as np

VOCABULARY = 1024
BATCH = 384
BATCHES = 30


def make_texts(rng):
    words = ["".join(rng.choice(list("abcdefghij"), 7)) for _ in range(2000)]
    return [" ".join(words[index] for index in rng.integers(len(words), size=120)) for _ in range(BATCH)]


def token_id(word):
    value = 0
    for letter in word:
        value = (value * 31 + ord(letter)) % VOCABULARY
    return value


def preprocess(texts):
    counts = np.zeros((len(texts), VOCABULARY), np.float32)
    for row, text in enumerate(texts):
        counts[row] = np.bincount([token_id(word) for word in text.split()], minlength=VOCABULARY)
    return counts


def forward(activations, layers):
    for weights in layers:
        activations = np.maximum(activations @ weights, 0)
    return activations


def main():
    rng = np.random.default_rng(0)
    texts = make_texts(rng)
    layers = [rng.standard_normal((VOCABULARY, VOCABULARY), np.float32) / 32 for _ in range(3)]
    for _ in range(BATCHES):
        labels = forward(preprocess(texts), layers).argmax(axis=1)
    print(f"Classified {BATCHES * len(labels)} texts.")


if __name__ == "__main__":
    main()
