"""The checks of `make accuracy`, each against something that perflat did not compute."""
