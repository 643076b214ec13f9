"""The report's circuit diagram."""

from collections import Counter
from functools import partial

from markupsafe import Markup

from qloom.circuits import Circuit, render_circuit
from qloom.circuits.drawing import build_panels, render_svg
from qloom.report.context import Section, Subject, render_template


def render_circuit_diagram(subject: Subject) -> Section:
    """Build the section that draws the model's circuit and counts its gates."""
    circuit = subject.model.circuit_
    counts = Counter(operation.gate for operation in circuit.operations).most_common()
    gates = ", ".join(f"{count:,} {gate}" for gate, count in counts)
    caption = (
        f"{circuit.n_qubits:,} qubits, {len(circuit.measure)} of them measured. Gates: {gates}. "
        "Orange loads the sample, and blue is trained. A number in brackets counts parameters."
    )
    return Section("Circuit", caption, draw_circuit(circuit), partial(render_circuit, circuit))


def draw_circuit(circuit: Circuit) -> Markup:
    """Return the circuit's diagram as HTML with inline SVG, for a section of the report."""
    panels = [(panel, Markup(render_svg(panel))) for panel in build_panels(circuit)]
    return render_template("circuit.html", panels=panels)
