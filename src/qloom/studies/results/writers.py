"""A study's output files: JSON, a tidy CSV, LaTeX tables, PDF plots and a standalone HTML page."""

import json

import pandas as pd
from markupsafe import Markup

from qloom._utils.outputs import OutputDirectory
from qloom.report.context import render_template
from qloom.report.figures import create_figure, render_figure, to_svg
from qloom.runs import to_csv
from qloom.studies.execution.store import FORMAT_VERSION
from qloom.studies.results.plots import Plot
from qloom.studies.results.result import StudyResult


def write_outputs(result: StudyResult, directory: OutputDirectory) -> None:
    """Replace all the outputs together, and delete the plots of an earlier study."""
    summary = json.dumps({"format": FORMAT_VERSION} | result.summary, indent=2, default=str)
    # With dtype=object, a missing value does not turn a column of counts into floats.
    records = pd.DataFrame(result.records, dtype=object)
    provenance = {
        name.replace("_", " "): ", ".join(map(str, column.dropna().unique()))
        for name, column in records.filter(regex="^data_checksum$|_version$").items()
    }
    footnotes = [
        f"{scope}: {'; '.join(f'{name} = {value}' for name, value in settings.items())}."
        for scope, settings in result.settings.items()
    ]
    # Each table states the method and the settings, since it may be copied on its own.
    tables = [
        table.to_latex([*result.notes, *footnotes])
        for table in (*result.tables, *result.detail_tables)
    ]
    rendered = {plot: _render_plot(plot) for plot in result.plots}
    plots = [(plot, svg) for plot, (_, svg) in rendered.items()]
    texts = {
        "results.json": f"{summary}\n",
        "table.tex": "\n".join([r"% Requires \usepackage{booktabs}.", *tables]),
        "report.html": render_template(
            "study.html", result=result, plots=plots, provenance=provenance
        ),
    }
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files["results.csv"] = to_csv(records.where(records.notna(), ""))
    files |= {f"plots/{plot.name}.pdf": pdf for plot, (pdf, _) in rendered.items()}
    directory.write(files, [name for name in directory.list_written() if name.startswith("plots/")])


def _render_plot(plot: Plot) -> tuple[bytes, Markup]:
    """Return the plot as PDF and as SVG."""
    with create_figure(*plot.size) as figure:
        plot.draw(figure)
        pdf = render_figure(figure, "pdf")
        # The SVG reuses the layout that the PDF computed.
        figure.set_layout_engine("none")
        return pdf, to_svg(figure)
