"""Preparation of a figure for saving."""

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine


def freeze_layout(figure: Figure, dpi: float | None = None) -> Figure:
    """Solve the constrained layout once. Each `savefig` would otherwise solve it again, and draw the figure twice."""
    figure.set_dpi(dpi or figure.dpi)
    FigureCanvasAgg(figure)  # keeps one renderer, and with it the measured size of each text
    ConstrainedLayoutEngine(w_pad=0.08).execute(figure)
    figure.set_layout_engine(None)
    return figure
