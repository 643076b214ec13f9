"""Readers for built-in data sets, arrays and images."""
