"""A BERT-base encoder as a TensorFlow graph, for `perflat bench bert_tensorflow.py:encoder`."""

import tensorflow as tf
from bert_weights import EPSILON, HEAD_WIDTH, HEADS, LAYERS, WIDTH, make_token_ids, make_weights


def normalise(hidden):
    mean, variance = tf.nn.moments(hidden, axes=[-1], keepdims=True)
    return (hidden - mean) * tf.math.rsqrt(variance + EPSILON)


def dense(hidden, weights):
    matrix, bias = weights
    return tf.nn.bias_add(tf.matmul(hidden, matrix), bias)


def attend(hidden, layer):
    projected = tf.reshape(dense(hidden, layer["qkv"]), (-1, 3, HEADS, HEAD_WIDTH))
    query, key, value = tf.unstack(tf.transpose(projected, (1, 2, 0, 3)))
    scores = tf.matmul(query, key, transpose_b=True) * HEAD_WIDTH**-0.5
    heads = tf.matmul(tf.nn.softmax(scores), value)
    return dense(tf.reshape(tf.transpose(heads, (1, 0, 2)), (-1, WIDTH)), layer["merge"])


def feed_forward(hidden, layer):
    return dense(tf.nn.gelu(dense(hidden, layer["widen"])), layer["narrow"])


def encoder(tokens=128, layers=LAYERS):
    """Build and trace the model, and return the function to time."""
    words, positions, stack = make_weights(layers, tf.Variable)
    token_ids = tf.constant(make_token_ids(tokens))

    @tf.function
    def graph(ids):
        hidden = normalise(tf.gather(words, ids) + positions[:tokens])
        for layer in stack:
            hidden = normalise(hidden + attend(hidden, layer))
            hidden = normalise(hidden + feed_forward(hidden, layer))
        return hidden

    traced = graph.get_concrete_function(token_ids)

    def encode():
        return traced(token_ids).numpy()

    return encode
