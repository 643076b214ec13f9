"""A run's report: one HTML page that needs no other file and no network."""

from qloom.report.context import Section, Subject
from qloom.report.page import SECTIONS, render
from qloom.report.page import build_sections as build_sections
from qloom.report.page import render_figures as render_figures
from qloom.report.page import render_page as render_page
from qloom.report.sections.circuit_diagram import draw_circuit as draw_circuit

# The names that are imported with `as` are for other qloom packages, and are not public.
__all__ = [
    "SECTIONS",
    "Section",
    "Subject",
    "render",
]
