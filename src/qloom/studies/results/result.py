"""The result of a study, from which every output is generated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qloom.errors import QloomError
from qloom.studies.results.formatting import Table
from qloom.studies.results.plots import Plot


@dataclass(frozen=True, repr=False)
class StudyResult:
    """The result of a study. Printing it shows the tables and the conclusions.

    Attributes:
        title: The heading of the report.
        rows: A dict for each model, with its mean `accuracy`, the `interval` of that, and more.
        tables: The tables of the report.
        plots: The plots of the report.
        conclusions: Sentences that state what the rows show.
        notes: The method, and anything that the tables omit.
        extra: Further entries of `summary`.
        records: A flat dict for each trial; `pandas.DataFrame(records)` is the tidy table.
        detail_tables: Tables that are written, but not printed.
        settings: The values of every setting that was used, by data, splits and model.
        trial_errors: The error of each failed trial.
        output_directory: Where the study was written, or None.
    """

    title: str
    rows: list[dict[str, Any]]
    tables: Sequence[Table]
    plots: Sequence[Plot]
    conclusions: Sequence[str] = ()
    notes: Sequence[str] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    records: list[dict[str, Any]] = field(default_factory=list)
    detail_tables: Sequence[Table] = ()
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    trial_errors: Sequence[QloomError] = ()
    output_directory: Path | None = None

    @property
    def failures(self) -> dict[str, int]:
        """The number of failed trials, by error message."""
        return dict(Counter(map(str, self.trial_errors)))

    @property
    def errors(self) -> list[tuple[QloomError, int]]:
        """Each distinct error, with the number of trials that raised it."""
        by_message = {str(error): error for error in self.trial_errors}
        return [(by_message[message], count) for message, count in self.failures.items()]

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of `results.json`."""
        return {
            "title": self.title,
            "rows": self.rows,
            "conclusions": list(self.conclusions),
            "notes": list(self.notes),
            "settings": self.settings,
            "failures": self.failures,
            **self.extra,
        }

    def __repr__(self) -> str:
        return "\n\n".join([*(table.to_text() for table in self.tables), *self.conclusions])
