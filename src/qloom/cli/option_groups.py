"""Groups of options that several commands share.

A field has the name of the library parameter that it sets, and is that option's only declaration
in the command line: its flag, its help and the flag in error messages all derive from it.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

from qloom.cli.options import declare_flag, declare_option, parse_augment, parse_list, parse_shape
from qloom.cli.output import print_message
from qloom.models import ARCHITECTURES, ENCODERS, MODELS
lazy from qloom.runs import Measurement

_READING, _SAMPLING, _EXECUTION = "Reading files", "Shots, noise and backends", "Execution"
_data = partial(declare_option, "Data")
_reading = partial(declare_option, _READING)
_model = partial(declare_option, "Model")
_training = partial(declare_option, "Training")
_sampling = partial(declare_option, _SAMPLING)
_execution = partial(declare_option, _EXECUTION)
_BASELINES = ", ".join(ARCHITECTURES)
_NOISE_HELP = "error rates ONE,TWO,READOUT, or a backend's name."


class DataOptions(NamedTuple):
    test: str | None = _data("DATA", "The test set. Default: DATA's own, or 20% of DATA.")
    target: str | None = _data("COLUMN", "Label column. Default: label, target, class or the last.")
    groups: str | None = _data("COLUMN", "Keep rows that share this value on one side of a split.")
    classes: int | None = _data("K", "Keep the first K labels.")
    labels: Any = _data("A,B,C", "Keep these labels.", parser=parse_list)
    per_class: int | None = _data("N", "Train on N samples per class (random ones in a study).")
    ignore: Any = _data("A,B", "Columns to exclude.", parser=parse_list)
    keep: Any = _data("A,B", "Feature columns that look like identifiers.", parser=parse_list)
    categorical: Any = _data("A,B", "Numeric columns to treat as categorical.", parser=parse_list)
    image_size: int | None = _data("PIXELS", "Resize images to this longer side.")
    image_shape: Any = _data("HxW[xC]", "Read each row of pixels as an image.", parser=parse_shape)


class ReadOptions(NamedTuple):
    header_row: int | None = _reading("N", "The row of column names; 0 for none.")
    decimal: str | None = _reading("MARK", "The decimal separator: . or ,")
    encoding: str | None = _reading("NAME", "The text encoding, such as cp1250.")
    sheet: str | None = _reading("NAME", "The worksheet.")
    allow_shift: bool | None = declare_flag(
        _READING, "--allow-shift", "Accept data that is far outside the training distribution."
    )


class CircuitOptions(NamedTuple):
    circuit: Path | None = _model("FILE", "Your own circuit, as OpenQASM 3 or QPY with parameters.")
    inputs: str | None = _model("PREFIX", "The name prefix of its input parameters. Default: x.")


class ModelOptions(NamedTuple):
    model: str | None = _model("NAME", f"{', '.join(MODELS)}. Default: the first.")
    recipe: str | None = _model("best|paper", "Default: best. paper is the published recipe.")
    encoder: str | None = _model("NAME", f"{', '.join(ENCODERS)}.")
    n_qubits: int | None = _model("N", "The number of qubits.", "--qubits")
    pretrained: str | None = _model("NAME", "A pretrained image encoder: a name or a directory.")
    max_two_qubit_gates: int | None = _model("N", "reuploading: the budget of two-qubit gates.")
    features_per_angle: int | None = _model("K", "reuploading: the features summed in one angle.")
    kernel: str | None = _model("fidelity|projected", "kernel: the quantum kernel.")
    C: float | None = _model("C", "kernel: the SVM's penalty. Default: tuned.", "--penalty")
    bandwidth: float | None = _model("B", "kernel: the scale of the inputs. Default: tuned.")
    channels: int | None = _model("N", "qcnn, paper recipe: 1, 4 or 8 channels.")
    readout: str | None = _model("summed|separate", "qcnn, paper recipe: the channel readout.")
    starts: int | None = _model("N", "qcnn: keep the best of N random initializations.")
    kernel_size: int | None = _model("PIXELS", "qcnn: the side length of a patch.")
    bond: int | None = _model("N", "pixel-tree: the qubits that a block passes to its parent.")
    block: str | None = _model("su4|so4|ttn", f"{_BASELINES}: the two-qubit block.")
    decoding: str | None = _model("amplitude|qubit", f"{_BASELINES}: the readout.")
    epochs: int | None = _training("N", "Passes over the training set.")
    learning_rate: float | None = _training("R", "The peak learning rate.")
    batch_size: int | None = _training("N", "Samples per optimizer step.")
    augment: Any = _training(
        "SPEC", "Data augmentation: on, off, or like rotation=30,mirror.", parser=parse_augment
    )
    class_weight: str | None = _training("balanced", "Weight all classes equally in the loss.")
    noise: str | None = _training("RATES", f"Train and test under {_NOISE_HELP}")
    gradient: str | None = _training("METHOD", "exact; or from shots, parameter-shift or spsa.")
    shots: int | None = _training("N", "Shots per circuit, for such a gradient and for testing.")
    device: str | None = _training("cpu|cuda", "The device to train on. Default: cpu.")


class SynthesisOptions(NamedTuple):
    reuse_qubits: bool | None = declare_flag(
        _SAMPLING, "--reuse-qubits", "Reset and reuse qubits, to fit a narrower backend."
    )
    max_loading_gates: int | None = _sampling(
        "N", "Load amplitudes approximately, within N two-qubit gates."
    )


class SamplingOptions(NamedTuple):
    shots: int | None = _sampling("N", "Per sample. Default: exact; 4,096 on a backend.", min=1)
    noise: str | None = _sampling("RATES", f"Simulate {_NOISE_HELP}")
    backend: str | None = _sampling("NAME", "Run on aer, a fake IBM backend or a real one.")
    correct_readout: bool | None = declare_flag(
        _SAMPLING, "--correct-readout", "Mitigate the readout error of --backend or --noise."
    )
    seed: int = _sampling("S", "Random seed of simulated shots.", min=0, default=0)
    journal: Path | None = _sampling("DIR", "Job records and results. Default: RUN/jobs.")
    max_job_seconds: float | None = _sampling("S", "The longest duration of one job.", min=1)
    max_job_samples: int | None = _sampling("N", "The most samples in one job.", min=1)
    confirm: bool | None = declare_flag(_SAMPLING, "--yes", "Use a real backend without a prompt.")

    def build_measurement(self, synthesis_options: SynthesisOptions) -> Measurement:
        options = collect_options(self, synthesis_options)
        options["confirm"] = _accept_quote if self.confirm else None
        return Measurement(**options)


class RunnerOptions(NamedTuple):
    jobs: int | None = _execution("N", "Parallel trials, one thread each. Default: one per core.")
    scheduler: str | None = _execution("ADDRESS", "Run on this Dask cluster instead.")
    out: Path | None = _execution("DIR", "The output directory. Default: one in studies/.")
    stored_only: bool | None = declare_flag(
        _EXECUTION, "--stored-only", "Run no trials: report the stored results."
    )


def collect_options(*groups: NamedTuple, **options: Any) -> dict[str, Any]:
    """Return the options that are not None, so that the library's defaults apply to the rest."""
    for group in groups:
        options |= group._asdict()
    return {name: value for name, value in options.items() if value is not None}


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that Typer sees each field of a NamedTuple parameter as an option."""
    groups = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and issubclass(group, tuple):
            groups[name] = parameter.annotation
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_with_groups(**values: Any) -> None:
        grouped = {name: group(*map(values.pop, group._fields)) for name, group in groups.items()}
        command(**values, **grouped)

    vars(call_with_groups)["__signature__"] = inspect.Signature(
        [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    call_with_groups.__annotations__ = {item.name: item.annotation for item in parameters}
    return call_with_groups


def _accept_quote(quote: object) -> bool:
    print_message(str(quote), "yellow")
    return True
