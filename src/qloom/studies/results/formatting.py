"""Tables, and the text of their cells."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import NamedTuple, Self

from tabulate import LATEX_ESCAPE_RULES, tabulate

from qloom.metrics import Estimate
from qloom.studies.execution.trial_result import Status
from qloom.studies.results.rows import Row

_MAX_HEADING_WIDTH = 12
_MAX_TABULATED_CLASSES = 50
_LATEX_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"\n": " ", "\r": " "})
# tabulate leaves these. At the start of a row, "[" and "*" would be arguments of the line break.
_EXTRA_LATEX_ESCAPES = str.maketrans({"[": "{[}", "*": "{*}", "|": r"\textbar{}"})


class Table(NamedTuple):
    """A table of text. The first `n_labels` columns identify a row, and the others hold numbers."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int = 1

    @classmethod
    def from_columns(
        cls, caption: str, columns: Mapping[str, Sequence[str]], n_labels: int = 1
    ) -> Self:
        return cls(
            caption, list(columns), [*map(list, zip(*columns.values(), strict=True))], n_labels
        )

    def to_text(self) -> str:
        # A long heading takes two lines, which keeps the table narrow enough for a terminal.
        header = [
            fill(heading, _MAX_HEADING_WIDTH, break_long_words=False) for heading in self.header
        ]
        return f"{self.caption}\n\n{self._tabulate(header, 'simple')}"

    def to_latex(self, footnotes: Sequence[str] = ()) -> str:
        caption, *paragraphs = (
            text.translate(_LATEX_ESCAPES).translate(_EXTRA_LATEX_ESCAPES)
            for text in (self.caption, *footnotes)
        )
        lines = [
            r"\begin{table}\centering\small",
            rf"\caption{{{caption}}}",
            # With graphicx, a wide table shrinks to the line width.
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            self._tabulate(self.header, "latex_booktabs").translate(_EXTRA_LATEX_ESCAPES) + "}",
            r"\par\smallskip\raggedright\scriptsize",
            *(rf"{paragraph}\par" for paragraph in paragraphs),
        ]
        return "\n".join([*lines, "\\end{table}\n"])

    def _tabulate(self, header: Sequence[str], style: str) -> str:
        rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]
        alignment = ["left"] * self.n_labels + ["right"] * (len(header) - self.n_labels)
        return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)


def format_accuracy(row: Row, key: str = "accuracy") -> str:
    """Return one of the row's accuracies as "97.6 (97.1 to 98.0)"."""
    if not (estimate := getattr(row, key)):
        return ""
    # An accuracy below 1 is never rounded up to 100.
    digits = 2 if 0.9995 <= estimate.mean < 1 else 1
    text = "{} ({} to {})".format(*(f"{100 * value:.{digits}f}" for value in estimate))
    if row.status is Status.PARTIAL:
        unit = "folds" if row.trials[0].split.folds else "seeds"
        return f"{text}, {len(row.scores)} of {len(row.trials)} {unit}"
    return text


def format_difference(estimate: Estimate | None) -> str:
    """Return a difference in percentage points, as "+1.2 (-0.3 to +2.7)"."""
    return "{} ({} to {})".format(*(f"{100 * v:+z.1f}" for v in estimate)) if estimate else ""


def format_size(row: Row, key: str) -> str:
    return "" if (size := row.get_size(key)) is None else f"{size:,}"


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"


def format_auc(auc: float | None) -> str:
    return "" if auc is None else f"{auc:.3f}"


def build_metric_columns(rows: Sequence[Row], name: str = "Accuracy") -> dict[str, list[str]]:
    """Return the columns of test metrics. With noise, both accuracies are shown and labeled."""
    columns = {name: [format_accuracy(row) for row in rows]}
    if any(row.noisy_accuracy for row in rows):
        noisy = [format_accuracy(row, "noisy_accuracy") for row in rows]
        columns = {f"{name}, ideal": columns[name], f"{name}, with noise": noisy}
    columns["Macro F1"] = [format_percent(row.get_mean("macro_f1")) for row in rows]
    columns["ROC AUC"] = [format_auc(row.get_mean("roc_auc")) for row in rows]
    return columns


def build_size_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    return {
        f"{kind.capitalize()} parameters": [format_size(row, f"{kind}_parameters") for row in rows]
        for kind in ("circuit", "classical")
    }


def build_class_tables(row: Row) -> list[Table]:
    """Return the table of per-class metrics, or none if there are too many classes for a page."""
    precision, recall = row.get_class_means("precision"), row.get_class_means("recall")
    cells = [[k, format_percent(precision[k]), format_percent(recall[k])] for k in precision]
    caption = f"Precision and recall of {row.name}, in percent"
    table = Table(caption, ["Class", "Precision", "Recall"], cells)
    return [table] if 0 < len(cells) <= _MAX_TABULATED_CLASSES else []


def describe_intervals(row: Row) -> str:
    count, prefix = len(row.trials), "Accuracy is in percent"
    if n_folds := row.trials[0].split.folds:
        repeats = f", repeated with {count // n_folds:,} seeds" if count > n_folds else ""
        return (
            f"{prefix}: the mean of {n_folds:,} stratified folds{repeats}. Its 95% interval allows "
            "for the training samples that the folds share (Nadeau and Bengio's correction)."
        )
    if count == 1:
        return (
            f"{prefix}, from seed {row.trials[0].seed} alone. Its 95% interval covers the sampling "
            "error of the test set, and not the variance between seeds."
        )
    return (
        f"{prefix}: the mean of {count:,} seeds. Its 95% interval covers both the variance between "
        "seeds and the sampling error of the test set."
    )
