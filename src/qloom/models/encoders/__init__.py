"""Classical encoders that map samples to rotation angles."""

ENCODERS = ("auto", "triplet", "pca", "none", "pretrained")
