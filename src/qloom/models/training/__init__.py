"""The training loop, with its objectives, optimizers and calibration."""
