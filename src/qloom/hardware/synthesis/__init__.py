"""Synthesis of qloom operations into basis gates."""
