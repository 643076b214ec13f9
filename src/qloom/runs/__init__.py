"""Runs: a model trained on a data set, stored in a directory with its metrics and its report."""

lazy from qloom.runs.measurement import Measurement
lazy from qloom.runs.options import build_classifier as build_classifier
lazy from qloom.runs.options import get_model_name as get_model_name
lazy from qloom.runs.options import load_dataset as load_dataset
lazy from qloom.runs.options import read_circuit as read_circuit
lazy from qloom.runs.options import split_options as split_options
lazy from qloom.runs.predictions import to_csv
lazy from qloom.runs.run import Run
lazy from qloom.runs.training import train

# The names that are imported with `as` are for other qloom packages, and are not public.
__all__ = [
    "Measurement",
    "Run",
    "to_csv",
    "train",
]
