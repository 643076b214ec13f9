"""`qloom compare`, `sweep`, `reproduce` and `trainability`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from qloom.cli import options
from qloom.cli.option_groups import (
    CircuitOptions,
    DataOptions,
    ModelOptions,
    ReadOptions,
    RunnerOptions,
    collect_options,
)
from qloom.cli.options import parse_integers, parse_list
from qloom.cli.output import print_result, show_progress
from qloom.errors import InputError
from qloom.studies import CONTROLS, PAPERS, TRAINABILITY_CIRCUITS
lazy from qloom import runs, studies
lazy from qloom.data import Dataset

log = logging.getLogger(__name__)

EXIT_TRIALS_FAILED = 1
_DEFAULT_PARENT = Path("studies")
_MAX_FAILURES_SHOWN = 5
_CONTROLS_HELP = f"Any of {', '.join(CONTROLS)}. Default: all that apply."
_TRAINABILITY_HELP = f"{', '.join(TRAINABILITY_CIRCUITS)}; a RUN; or a circuit file."

Resume = Annotated[bool, Option("--resume", help="No effect: a study always resumes.")]


def cross_validate(
    source: options.Data,
    data_options: DataOptions,
    read_options: ReadOptions,
    model_options: ModelOptions,
    circuit_options: CircuitOptions,
    runner_options: RunnerOptions,
    folds: Annotated[int, Option(metavar="K", min=2, help="The number of folds.")] = 5,
    seeds: Annotated[int, Option(metavar="N", min=1, help="Repetitions, with new folds.")] = 1,
    seed: options.Seed = 0,
    resume: Resume = False,
    as_json: options.Json = False,
) -> None:
    """Estimate a model's accuracy by stratified, grouped k-fold cross-validation.

    Example: qloom cross-validate visits.csv --target diagnosis --groups patient --folds 10
    """
    groups = data_options, read_options, model_options, circuit_options
    dataset, keywords = _load_study_data(source, collect_options(*groups, seed=seed))
    with _create_runner(runner_options, f"cross-validate-{Path(dataset.name).stem}") as runner:
        result = studies.cross_validate(
            dataset, folds=folds, seeds=seeds, runner=runner, **keywords
        )
    _print_study(result, as_json)


def compare(
    source: options.Data,
    data_options: DataOptions,
    read_options: ReadOptions,
    model_options: ModelOptions,
    circuit_options: CircuitOptions,
    runner_options: RunnerOptions,
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, help="From --seed. Default: 5, or 1 with --folds.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="K", min=2, help="Cross-validate. Default: one test set.")
    ] = None,
    seed: options.Seed = 0,
    controls: Annotated[Any, Option(metavar="A,B", parser=parse_list, help=_CONTROLS_HELP)] = None,
    resume: Resume = False,
    as_json: options.Json = False,
) -> None:
    """Train a model and its controls, and report what the circuit added.

    Example: qloom compare mnist --classes 4 --per-class 50 --seeds 5
    """
    groups = data_options, read_options, model_options, circuit_options
    dataset, keywords = _load_study_data(source, collect_options(*groups, seed=seed))
    keywords |= collect_options(seeds=seeds, folds=folds, controls=controls)
    with _create_runner(runner_options, f"compare-{Path(dataset.name).stem}") as runner:
        result = studies.compare(dataset, runner=runner, **keywords)
    _print_study(result, as_json)


def sweep(
    study: Annotated[Path, Argument(metavar="STUDY.toml", help="The data, options and grid.")],
    circuit_options: CircuitOptions,
    runner_options: RunnerOptions,
    as_json: options.Json = False,
) -> None:
    """Run a grid search over several seeds, and select by validation accuracy.

    Example: qloom sweep widths.toml --jobs 4, where the file contains

    \b
        data = "digits"
        seeds = 3
        grid.qubits = [4, 8, 16]
        grid.encoder = ["triplet", "pca"]
    """
    with _create_runner(runner_options, study.stem) as runner:
        result = studies.sweep(study, runner=runner, **collect_options(circuit_options))
    _print_study(result, as_json)


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help=f"{' or '.join(PAPERS)}.")],
    runner_options: RunnerOptions,
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, help="Default: 3, or 1 with --quick.")
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="The paper's recipe on the published cells, with one seed.")
    ] = False,
    recipe: Annotated[
        Literal["paper", "best"] | None, Option(help="Only this recipe. Default: both.")
    ] = None,
    published: Annotated[
        bool, Option("--published", help="Only the cells that have a published result.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Rerun a paper's experiments on MNIST, beside its published results.

    Example: qloom reproduce triplet --quick
    """
    with _create_runner(runner_options, paper) as runner:
        result = studies.reproduce(
            paper, seeds=seeds, quick=quick, recipe=recipe, published=published, runner=runner
        )
    _print_study(result, as_json)


def trainability(
    circuit_options: CircuitOptions,
    source: Annotated[str | None, Argument(metavar="CIRCUIT", help=_TRAINABILITY_HELP)] = None,
    qubits: Annotated[
        Any, Option(metavar="A,B", parser=parse_integers, help="Widths. Default: 4,6,8,10,12.")
    ] = None,
    depths: Annotated[
        Any, Option(metavar="A,B", parser=parse_integers, help="Repetitions of the ansatz.")
    ] = "1,2,4,8",
    samples: Annotated[int, Option(metavar="N", help="Random initializations per point.")] = 200,
    cost: Annotated[
        Literal["local", "global"], Option(help="Z on one measured qubit, or P(all zeros).")
    ] = "local",
    spread: Annotated[
        float | None, Option(metavar="S", help="Std. of normal initial weights. Default: uniform.")
    ] = None,
    seed: Annotated[int, Option(metavar="S", min=0, help="Random seed.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: one in studies/.")] = None,
    as_json: options.Json = False,
) -> None:
    """Plot initial gradient variance against circuit width and depth.

    Example: qloom trainability ring-tree --qubits 4,8,12 --depths 1,4
    """
    circuit = source or circuit_options.circuit
    if circuit is None or (source and circuit_options.circuit):
        raise InputError("Specify exactly one of CIRCUIT and --circuit.")
    keywords = collect_options(inputs=circuit_options.inputs, spread=spread, seed=seed)
    keywords |= {"qubits": qubits, "depths": depths, "samples": samples, "cost": cost}
    directory = out or _DEFAULT_PARENT / f"trainability-{Path(circuit).stem}"
    result = studies.trainability(circuit, out=directory, is_default_out=not out, **keywords)
    _print_study(result, as_json)


def _load_study_data(source: str, user_options: dict[str, Any]) -> tuple[Dataset, dict[str, Any]]:
    """Return the data set, and the keywords for the study."""
    # Each trial draws its own subsample, so the whole training set is loaded.
    per_class = user_options.pop("per_class", None)
    dataset, keywords = runs.load_dataset(source, **user_options)
    return dataset, keywords | {"seed": user_options["seed"], "per_class": per_class}


@contextmanager
def _create_runner(runner_options: RunnerOptions, name: str) -> Iterator[studies.Runner]:
    """Yield a runner with a progress bar. A rerun with the same `name` resumes the study."""
    jobs, scheduler, out, stored_only = runner_options
    directory = out or _DEFAULT_PARENT / name
    with show_progress("Finished trials are stored: repeat the command to resume.") as update_task:
        progress = partial(update_task, "trials")
        yield studies.Runner(
            directory, jobs, scheduler, bool(stored_only), progress, is_default_out=not out
        )


def _print_study(result: studies.StudyResult, as_json: bool) -> None:
    directory = result.output_directory
    assert directory is not None
    paths = {"study": directory, "report": (directory / "report.html").resolve()}
    if not as_json:
        typer.echo("\n\n".join([str(result), "\n".join(result.notes), ""]), nl=False)
    lines = {name.capitalize(): path for name, path in paths.items()}
    print_result(result.summary | paths, lines, as_json)
    for error, count in result.errors[:_MAX_FAILURES_SHOWN]:
        log.error("%s trial(s) failed: %s", f"{count:,}", error)
    if result.errors:
        log.warning("The other trials are stored. A rerun retries the failed ones.")
        raise typer.Exit(EXIT_TRIALS_FAILED)
