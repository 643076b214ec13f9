"""Circuit diagrams: one layout, rendered as SVG, PDF or PNG."""

from qloom.circuits.drawing.layout import build_panels
from qloom.circuits.drawing.rendering import IMAGE_FORMATS, render_circuit, render_svg

__all__ = ["IMAGE_FORMATS", "build_panels", "render_circuit", "render_svg"]
