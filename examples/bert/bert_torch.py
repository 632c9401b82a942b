"""A BERT-base encoder in eager PyTorch, for `perflat bench bert_torch.py:encoder --param tokens=40`."""

import torch
from bert_weights import EPSILON, HEAD_WIDTH, HEADS, LAYERS, WIDTH, make_token_ids, make_weights
from torch.nn import functional


def normalise(hidden):
    return functional.layer_norm(hidden, (WIDTH,), eps=EPSILON)


def dense(hidden, weights):
    matrix, bias = weights
    return torch.addmm(bias, hidden, matrix)


def attend(hidden, layer):
    query, key, value = dense(hidden, layer["qkv"]).view(1, -1, 3, HEADS, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
    heads = functional.scaled_dot_product_attention(query, key, value)
    return dense(heads[0].transpose(0, 1).reshape(-1, WIDTH), layer["merge"])


def feed_forward(hidden, layer):
    return dense(functional.gelu(dense(hidden, layer["widen"])), layer["narrow"])


def encoder(tokens=128, layers=LAYERS):
    """Build the model, and return the function to time."""
    words, positions, stack = make_weights(layers, torch.from_numpy)
    token_ids = torch.from_numpy(make_token_ids(tokens))

    @torch.inference_mode()
    def encode():
        hidden = normalise(words[token_ids] + positions[:tokens])
        for layer in stack:
            hidden = normalise(hidden + attend(hidden, layer))
            hidden = normalise(hidden + feed_forward(hidden, layer))
        return hidden.numpy()

    return encode
