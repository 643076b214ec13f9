"""Ablations and classical baselines, and the conclusion drawn from them."""
