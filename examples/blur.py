"""Blurs an image with numpy, in three regions.

perflat record -- python examples/blur.py
perflat regions
"""

import math

import numpy as np

import perflat

RADIUS = 5
SIDE = 2 * RADIUS + 1


@perflat.region("make kernel")
def gaussian_kernel(sigma: float, steps: int = 32) -> np.ndarray:
    """Each weight is the bell curve summed over its pixel, in plain Python."""
    offsets = [(step + 0.5) / steps - RADIUS - 0.5 for step in range(SIDE * steps)]
    weights = [[0.0] * SIDE for _ in range(SIDE)]
    for row, y in enumerate(offsets):
        for column, x in enumerate(offsets):
            weights[row // steps][column // steps] += math.exp(-(x * x + y * y) / (2 * sigma * sigma))
    kernel = np.array(weights, np.float32)
    return kernel / kernel.sum()


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    kernel = gaussian_kernel(sigma)
    height, width = image.shape
    with perflat.region("pad"):
        padded = np.pad(image, RADIUS, mode="reflect")
    with perflat.region("convolve", flops=2 * image.size * kernel.size):
        blurred = np.zeros_like(image)
        for (row, column), weight in np.ndenumerate(kernel):
            blurred += weight * padded[row : row + height, column : column + width]
    return blurred


def main() -> None:
    image = np.random.default_rng(0).random((720, 1280), np.float32)
    for sigma in np.linspace(1, 3, 10):
        blurred = blur(image, float(sigma))
    print(f"The noise fell from {image.std():.3f} to {blurred.std():.3f}.")


if __name__ == "__main__":
    main()
