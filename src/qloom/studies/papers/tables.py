"""Tables that show a published accuracy beside those of both recipes."""

from collections.abc import Mapping, Sequence
from typing import Any

from qloom.studies.execution.trial_result import Status
from qloom.studies.results.formatting import Table, describe_intervals, format_accuracy
from qloom.studies.results.rows import Condition, Row

RECIPES = ("paper", "best")


def is_published(condition: Condition) -> bool:
    return "published" in condition.factors


def build_reference(percent: float, template: str = "{:g}", key: str = "paper") -> dict[str, Any]:
    """Return the factors of a published accuracy. For a lower bound, `key` is "paper_above"."""
    return {"published": template.format(percent), key: round(percent / 100, 6)}


def build_table(caption: str, rows: Sequence[Row], columns: Mapping[str, str]) -> Table:
    """Return a line for each cell. `columns` maps the factors that identify it to headings."""
    recipes, by_cell = _list_recipes(rows), {(row.name, row.recipe): row for row in rows}
    lines = [
        [str(row.factors.get(key, "")) for key in (*columns, "published")]
        + [format_accuracy(by_cell[row.name, recipe]) for recipe in recipes]
        for row in rows
        if row.recipe == recipes[0]
    ]
    header = [*columns.values(), "Published", *(f"Our {recipe} recipe" for recipe in recipes)]
    return Table(caption, header, lines, len(columns))


def compare_with_published(rows: Sequence[Row]) -> list[str]:
    """Return a sentence for each recipe, which lists the cells below the published accuracy."""
    sentences = []
    for recipe in _list_recipes(rows):
        gaps = {
            row.name: row.accuracy.mean - (row.factors.get("paper") or row.factors["paper_above"])
            for row in rows
            if row.recipe == recipe and is_published(row) and row.accuracy
        }
        below = [f"{name} (by {-100 * gap:.2f} points)" for name, gap in gaps.items() if gap < 0]
        if gaps:
            sentences.append(
                f"Our {recipe} recipe's mean reaches the published accuracy in "
                f"{len(gaps) - len(below)} of {len(gaps)} cells"
                + (f", and is below it at {'; '.join(below)}." if below else ".")
            )
    return sentences


def build_notes(rows: Sequence[Row]) -> list[str]:
    notes = [describe_intervals(rows[0])]
    if n_incomplete := sum(row.status is not Status.COMPLETED for row in rows):
        notes.append(f"{n_incomplete} of {len(rows)} rows lack trials; one that has none is blank.")
    return notes


def _list_recipes(rows: Sequence[Row]) -> list[str]:
    return [recipe for recipe in RECIPES if any(row.recipe == recipe for row in rows)]
