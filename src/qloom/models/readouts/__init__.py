"""Maps from outcome probabilities to class logits."""
