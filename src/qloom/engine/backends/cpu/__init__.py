"""The CPU backend: plans become instructions for one compiled vector machine."""
