"""A figure of equal panels, positioned by matplotlib's constrained layout."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from fgsweep.plots.style import FONT_SIZE_PT, SMALL_FONT_SIZE_PT, escape_text

type Title = str | tuple[str, ...]
"""One line, or several. Long lines are wrapped."""

_LINE_HEIGHT_IN = 0.15
_TITLE_CHARACTERS_PER_IN, _LEGEND_CHARACTERS_PER_IN = 12, 16
_LEGEND_HANDLE_IN = 0.7
_MAX_WRAPPED_LINES = 12
_PANEL_LEGEND_WIDTH, _SHARED_LEGEND_WIDTH = 50, 80
_MAX_TICK_INTERVALS = 6
"""With more, labels of four decimals overlap."""


class PanelGrid:
    """One panel per title. `size_in` is a panel's size with its axis labels, without its title and legend.

    `legends` holds each panel's labels. If all panels have the same labels, one legend is drawn below the figure.
    """

    def __init__(
        self,
        titles: Sequence[Title],
        *,
        column_count: int = 3,
        size_in: tuple[float, float] = (4.0, 2.9),
        legends: Sequence[Sequence[str]] = (),
    ) -> None:
        column_count = min(column_count, len(titles))
        row_count, (width_in, height_in) = math.ceil(len(titles) / column_count), size_in
        texts = [_wrap_title(title, int(width_in * _TITLE_CHARACTERS_PER_IN)) for title in titles]
        self._has_shared_legend = len({tuple(labels) for labels in legends}) == 1
        label_width = _SHARED_LEGEND_WIDTH if self._has_shared_legend else _PANEL_LEGEND_WIDTH
        self._legends = [[escape_text(text, label_width, _MAX_WRAPPED_LINES) for text in labels] for labels in legends]
        self._legend_column_count = self._count_legend_columns(column_count * width_in)

        legend_line_count = max((sum(map(_count_lines, labels)) for labels in self._legends), default=0)
        legend_height_in = _LINE_HEIGHT_IN * math.ceil(legend_line_count / self._legend_column_count)
        row_height_in = height_in + _LINE_HEIGHT_IN * max(map(_count_lines, texts))
        total_height_in = row_count * row_height_in + legend_height_in * (1 if self._has_shared_legend else row_count)
        self.figure = Figure(figsize=(column_count * width_in, total_height_in), layout="constrained")
        grid = self.figure.add_gridspec(row_count, column_count)
        self.panels = [self.figure.add_subplot(grid[index]) for index in range(len(titles))]
        for axes, text in zip(self.panels, texts, strict=True):
            _configure_axes(axes)
            axes.locator_params(nbins=_MAX_TICK_INTERVALS)
            # An explicit `y` disables the automatic title placement, which measures the whole axes on every draw.
            axes.set_title(text, fontsize=FONT_SIZE_PT - 0.5, y=1.0)

    def set_axis_labels(self, index: int, x_label: str, y_label: str) -> None:
        self.panels[index].set_xlabel(x_label, fontsize=FONT_SIZE_PT)
        self.panels[index].set_ylabel(y_label, fontsize=FONT_SIZE_PT)

    def add_legend(self, index: int, handles: Sequence[Artist]) -> None:
        """Draw the legend of panel `index` below it, or the shared legend below the figure."""
        if not handles or (self._has_shared_legend and index):
            return
        style: dict[str, Any] = {"fontsize": SMALL_FONT_SIZE_PT, "frameon": False, "handlelength": 2.6}
        style |= {"labelspacing": 0.45, "ncols": self._legend_column_count}
        if self._has_shared_legend:
            self.figure.legend(handles, self._legends[index], loc="outside lower center", **style)
        else:
            # The padding, in font sizes, clears the tick labels and the axis label.
            placement: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.2}
            self.panels[index].legend(handles, self._legends[index], **placement, **style)

    def add_colour_bar(self, index: int, image: ScalarMappable, label: str, **options: Any) -> None:
        """Draw a colour bar to the right of panel `index`, with the height of the panel."""
        axes = self.panels[index].inset_axes((1.03, 0, 0.05, 1))
        self.figure.colorbar(image, cax=axes, **options).set_label(label, fontsize=FONT_SIZE_PT)
        _configure_axes(axes)
        axes.minorticks_off()

    def _count_legend_columns(self, figure_width_in: float) -> int:
        if not self._has_shared_legend:
            return 1
        max_length = max((len(line) for label in self._legends[0] for line in label.split("\n")), default=0)
        return max(1, int(figure_width_in / (max_length / _LEGEND_CHARACTERS_PER_IN + _LEGEND_HANDLE_IN)))


def _wrap_title(title: Title, width: int) -> str:
    lines = [title] if isinstance(title, str) else title
    return "\n".join(escape_text(line, width, _MAX_WRAPPED_LINES) for line in lines)


def _configure_axes(axes: Axes) -> None:
    # The tick labels enclose the spines, and measuring a spine would compute the ticks again.
    axes.spines[:].set_in_layout(False)
    axes.tick_params(labelsize=SMALL_FONT_SIZE_PT, length=3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(SMALL_FONT_SIZE_PT)


def _count_lines(text: str) -> int:
    return text.count("\n") + 1
