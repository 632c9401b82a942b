"""From observations to weights, as docs/model.md describes. Nothing here does I/O."""
