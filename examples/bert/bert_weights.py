"""Seeded weights and inputs of BERT-base's shape, so that both frameworks compute the same thing."""

import numpy as np

VOCABULARY, POSITIONS, WIDTH, HEADS, FEED_FORWARD, LAYERS = 30522, 512, 768, 12, 3072, 12
HEAD_WIDTH = WIDTH // HEADS
EPSILON = 1e-12


def make_weights(layers, convert):
    """The two embedding tables, and each layer's (matrix, bias) pairs, as convert(array) makes them."""
    generator = np.random.default_rng(0)

    def draw(*shape):
        return convert((generator.random(shape, np.float32) - 0.5) * 0.07)

    shapes = {
        "qkv": (WIDTH, 3 * WIDTH),
        "merge": (WIDTH, WIDTH),
        "widen": (WIDTH, FEED_FORWARD),
        "narrow": (FEED_FORWARD, WIDTH),
    }
    stack = [{name: (draw(*shape), draw(shape[1])) for name, shape in shapes.items()} for _ in range(layers)]
    return draw(VOCABULARY, WIDTH), draw(POSITIONS, WIDTH), stack


def make_token_ids(tokens):
    return np.random.default_rng(1).integers(VOCABULARY, size=tokens)
