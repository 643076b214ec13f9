"""Input validation, fitted transforms and data augmentation."""
