"""The drawing shows what the circuit holds, and its size is bounded for any circuit."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from qloom import InputError
from qloom.circuits import GATES, Circuit, Input, Operation, Weight, render_circuit, ring_tree
from qloom.circuits.drawing import build_panels
from qloom.circuits.drawing.shapes import WHITE, Box
from qloom.report import draw_circuit


def parse_svgs(circuit):
    matches = re.findall(r"<svg.*?</svg>", draw_circuit(circuit), re.DOTALL)
    return list(map(ElementTree.fromstring, matches))


def get_texts(svg, tag="text"):
    return [element.text for element in svg.iterfind(f".//{{*}}{tag}")]


def get_boxes(circuit):
    (panel,) = build_panels(circuit)
    return [shape for shape in panel.shapes if isinstance(shape, Box)]


def test_notebook_svg_shows_every_gate():
    svg = ElementTree.fromstring(ring_tree(8, 4)._repr_svg_())
    assert {f"w{i}" for i in range(60)} | {f"x{i}" for i in range(8)} <= set(get_texts(svg))
    assert get_texts(svg, "title").count("x") == 15
    assert sum(title.startswith("measured") for title in get_texts(svg, "title")) == 2


@pytest.mark.parametrize("gate", GATES.values(), ids=GATES)
def test_build_panels_marks_each_qubit_of_gate(gate):
    qubits = [4, 0, 2][: gate.n_qubits]
    angles = [0.5, Weight(0), 2 * Input(0), 1.0][: gate.n_params]
    boxes = get_boxes(Circuit(5, [Operation(gate.name, qubits, angles)], measure=1))
    assert sorted(box.y // 40 for box in boxes) == sorted([*qubits, 1])


def test_build_panels_shows_dense_controlled_gate():
    weights = map(Weight, range(2016))
    dense = Operation("orthogonal", range(6), weights, controls=(7, 8), control_state=0b10)
    circuit = Circuit(9, [dense], measure=0, amplitudes=range(256))
    assert {"amplitudes", "orthogonal", "(2,016)"} <= set(get_texts(*parse_svgs(circuit)))
    assert [box.fill == WHITE for box in get_boxes(circuit) if box.width == 8] == [True, False]


def test_draw_circuit_summarizes_wide_circuit():
    connectivity, excerpt = parse_svgs(ring_tree(1024, 4))
    assert connectivity.findall("{*}path")[1].get("d").count("M") == 1024 + 1023
    assert "q7" in get_texts(excerpt)
    assert "q8" not in get_texts(excerpt)


def test_draw_circuit_excerpts_interacting_qubits():
    _, excerpt = parse_svgs(Circuit(40, [Operation("cx", (q, q + 20)) for q in range(20)], 0))
    assert get_texts(excerpt)[:4] == ["q0", "q20", "q1", "q21"]
    assert get_texts(excerpt, "title") == ["x"] * 4


def test_draw_circuit_truncates_long_circuit():
    page = draw_circuit(Circuit(3, [Operation("cx", (0, 1)), Operation("cx", (1, 2))] * 6000))
    assert "first 10,000 links of 12,000" in page
    assert len(page) < 800_000


def test_png_paints_each_gate_at_its_layout_position():
    circuit = Circuit(2, [Operation("ry", 0, Input(0)), Operation("rz", 1, Weight(0))])
    pixels = np.asarray(Image.open(io.BytesIO(render_circuit(circuit, "png"))).convert("RGB"))
    for box in get_boxes(circuit):
        pixel = pixels[int(2 * (box.y - 12)), int(2 * (box.x - 10))]
        assert f"#{bytes(pixel).hex()}" == box.fill


@pytest.mark.parametrize(
    ("name", "signature"), [("c.svg", b"<svg"), ("c.pdf", b"%PDF"), ("c.PNG", b"\x89PNG")]
)
def test_draw_writes_format_of_suffix(tmp_path, name, signature):
    Circuit(40, [], 0).draw(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    assert data.startswith(signature)
    assert b"qloom circuit diagram" in data


def test_draw_rejects_unknown_suffix(tmp_path):
    with pytest.raises(InputError, match=r"a \.svg, \.pdf or \.png file"):
        ring_tree(2).draw(tmp_path / "c.jpg")
    assert not list(tmp_path.iterdir())
