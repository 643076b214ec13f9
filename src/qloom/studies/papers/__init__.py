"""The experiments of the two papers that qloom implements."""

from collections.abc import Iterable

from qloom import data
from qloom._utils import constraints
from qloom.data import Dataset
from qloom.errors import InputError, ParameterRef
from qloom.studies.catalog import PAPERS
from qloom.studies.execution.runner import Runner
from qloom.studies.execution.splits import compute_data_checksum
from qloom.studies.execution.trials import resolve_seeds
from qloom.studies.papers import convolution, triplet
from qloom.studies.papers.tables import RECIPES, is_published
from qloom.studies.results.result import StudyResult
from qloom.studies.results.rows import Condition
from qloom.studies.study import run_study


def reproduce(
    paper: str,
    *,
    seeds: int | Iterable[int] | None = None,
    quick: bool = False,
    recipe: str | None = None,
    published: bool = False,
    dataset: Dataset | None = None,
    runner: Runner | None = None,
) -> StudyResult:
    """Run a paper's experiments, and compare the results with its published accuracies.

    Args:
        paper: "triplet" or "convolution".
        seeds: The number of seeds, or a list of seeds. Defaults to 3, or to 1 if `quick`.
        quick: Run only the paper's recipe, on the published cells.
        recipe: Run only this recipe, "paper" or "best".
        published: Run only the cells for which the paper gives an accuracy.
        dataset: Ten classes of images, to use instead of MNIST.
        runner: Where to run the trials and store the results.

    Returns:
        A row for each cell and recipe.
    """
    constraints.one_of(*PAPERS).check("paper", paper)
    (constraints.one_of(*RECIPES) | constraints.NONE).check("recipe", recipe)
    if quick and recipe == "best":
        hint = ParameterRef("published", True), " with ", ParameterRef("recipe", "best")
        raise InputError(ParameterRef("quick"), " runs only the paper's recipe. Use ", *hint, ".")
    experiments = triplet if paper == "triplet" else convolution
    seeds = resolve_seeds((1 if quick else 3) if seeds is None else seeds)
    recipes = ("paper",) if quick else (recipe,) if recipe else RECIPES
    dataset = dataset or data.load("mnist")
    checksum = compute_data_checksum(dataset)
    conditions = [
        condition
        for condition in experiments.build_conditions(checksum, seeds)
        if condition.recipe in recipes and (is_published(condition) or not (quick or published))
    ]
    return run_study(conditions, {checksum: dataset}, experiments.summarize, runner, _get_priority)


def _get_priority(condition: Condition) -> int:
    """Run published cells and the paper's recipe first, in case the study is interrupted."""
    return 2 * (not is_published(condition)) + (condition.recipe != "paper")
