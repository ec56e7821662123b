"""Reads a matplotlib figure back into the data that it shows, in the shape of E2B's `chart`."""

import re
from collections.abc import Iterable
from typing import Any

import numpy
from matplotlib import category, dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

Chart = dict[str, Any]

UNIT = re.compile(r"\s\((.+?)\)|\[(.+?)\]")  # As in "Time (s)" and "Time [s]".


def label_of(artist: Any, otherwise: str) -> str:
    """matplotlib begins with an underscore the labels that it makes up."""
    label = str(artist.get_label() or "_")
    return otherwise if label.startswith("_") else label


def shows_dates(axis: Any) -> bool:
    # pandas has a converter of its own for dates, which derives from the first.
    kinds = (dates.DateConverter, dates.ConciseDateConverter, dates._SwitchableDateConverter)
    return isinstance(axis.get_converter(), kinds)


def values_on(axis: Any, positions: Iterable[float]) -> list[Any]:
    numbers = numpy.ma.filled(numpy.ma.asarray(positions, dtype=float), numpy.nan).tolist()
    if not shows_dates(axis):
        return list(numbers)
    if frequency := getattr(axis, "freq", None):  # pandas counts a regular series in periods.
        from pandas import Period

        return [Period(ordinal=int(number), freq=frequency).start_time.isoformat() for number in numbers]
    return [
        dates.num2date(number).replace(tzinfo=None).isoformat() if numpy.isfinite(number) else None
        for number in numbers
    ]


def scale_of(axis: Any) -> str:
    if isinstance(axis.get_converter(), category.StrCategoryConverter):
        return "categorical"
    return "datetime" if shows_dates(axis) else str(axis.get_scale())


def names_on(axis: Any, positions: list[float]) -> list[str]:
    """Each position's tick, if there are ticks for such things, or else the position itself."""
    ticks = {float(at): label.get_text() for at, label in zip(axis.get_ticklocs(), axis.get_ticklabels())}
    is_named = scale_of(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"
    if ticks and is_named:
        return [ticks[min(ticks, key=lambda tick: abs(tick - position))] for position in positions]
    return [f"{value:.12g}" if isinstance(value, float) else value for value in values_on(axis, positions)]


def labels_of(names: Any, values: Any) -> Chart:
    chart: Chart = {}
    for letter, axis in ("x", names), ("y", values):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        chart |= {f"{letter}_label": label or None, f"{letter}_unit": unit and (unit[1] or unit[2])}
    return chart


def point_chart(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    elements = [
        {
            "label": label,
            "points": list(zip(values_on(axes.xaxis, xy[:, 0]), values_on(axes.yaxis, xy[:, 1]))),
        }
        for label, xy in series
    ]
    chart = {"type": kind, "elements": elements, **labels_of(axes.xaxis, axes.yaxis)}
    for letter, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        chart[f"{letter}_ticks"] = values_on(axis, axis.get_ticklocs())
        chart[f"{letter}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
        chart[f"{letter}_scale"] = scale_of(axis)
    return chart


def pie_chart(axes: Any) -> Chart | None:
    elements = [
        {
            "label": wedge.get_label(),
            "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4),
            "radius": wedge.r,
        }
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def bar_chart(axes: Any) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group) > 0]
    if not groups:
        return None
    along = int(groups[0].orientation == "horizontal")
    names, values = (axes.yaxis, axes.xaxis) if along else (axes.xaxis, axes.yaxis)
    elements = [
        {"label": label, "group": label_of(group, f"Group {number}"), "value": value}
        for number, group in enumerate(groups)
        for label, value in zip(names_on(names, [bar.get_center()[along] for bar in group]), group.datavalues)
    ]
    return {"type": "bar", "elements": elements, **labels_of(names, values)}


def boxes_among(shapes: list[Any], marks: list[Any]) -> list[tuple[float, Chart]]:
    """A box is a closed outline with a whisker from the middle of each end, and a median across it.

    Each shape is an array of points: the position first, then the value.
    """
    strokes = [shape for shape in shapes if len(shape) == 2]
    boxes = []
    for outline in shapes:
        if len(outline) not in (5, 6, 11, 12) or not (outline[0] == outline[-1]).all():  # 11 have a notch.
            continue
        (left, low), (right, high) = outline.min(axis=0), outline.max(axis=0)
        middle = (left + right) / 2
        inside = [stroke for stroke in strokes if numpy.isclose(stroke[:, 0].mean(), middle)]
        whiskers = [end for (a, start), (b, end) in inside if a == b and start in (low, high)]
        # Caps lie across too, but are drawn before the median.
        across = [
            start for (a, start), (b, end) in inside if a != b and start == end and low <= start <= high
        ]
        if len(whiskers) != 2 or not across:
            continue
        outliers = [value for points in marks for place, value in points if numpy.isclose(place, middle)]
        figures = {"min": min(whiskers), "first_quartile": low, "median": across[-1], "third_quartile": high}
        boxes.append((middle, {**figures, "max": max(whiskers), "outliers": outliers}))
    return boxes


def box_chart(axes: Any) -> Chart | None:
    shapes = [patch.get_path().vertices for patch in axes.patches if isinstance(patch, PathPatch)]
    shapes += [line.get_xydata() for line in axes.lines if line.get_linestyle() != "None"]
    # A mean is marked with a triangle.
    marks = [
        line.get_xydata()
        for line in axes.lines
        if line.get_linestyle() == "None" and line.get_marker() != "^"
    ]
    for names, values, step in (axes.xaxis, axes.yaxis, 1), (axes.yaxis, axes.xaxis, -1):
        if boxes := boxes_among([each[:, ::step] for each in shapes], [each[:, ::step] for each in marks]):
            labels = names_on(names, [middle for middle, _ in boxes])
            elements = [{"label": label, **box} for label, (_, box) in zip(labels, boxes)]
            return {"type": "box_and_whisker", "elements": elements, **labels_of(names, values)}
    return None


def scatter_chart(axes: Any) -> Chart | None:
    clouds = [each for each in axes.collections if isinstance(each, PathCollection)]
    series = [(label_of(each, f"Group {number}"), each.get_offsets()) for number, each in enumerate(clouds)]
    return point_chart(axes, "scatter", series) if series else None


def line_chart(axes: Any) -> Chart | None:
    # A rule across the whole plot is not in the data's coordinates.
    lines = [each for each in axes.lines if each.get_transform() == axes.transData and len(each.get_xydata())]
    series = [(label_of(each, f"Line {number}"), each.get_xydata()) for number, each in enumerate(lines)]
    return point_chart(axes, "line", series) if series else None


def describe_axes(axes: Any) -> Chart:
    title = axes.get_title() or None
    try:
        for describe in pie_chart, bar_chart, box_chart, scatter_chart, line_chart:
            if axes.name == "rectilinear" and (chart := describe(axes)):
                return {"title": title, **chart}
    except Exception:  # Anything can be drawn, and the picture is still a result.
        pass
    return {"type": "unknown", "title": title, "elements": []}


def describe_figure(figure: Any) -> Chart | None:
    charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure.get_suptitle() or None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart", "title": title, "elements": charts} if charts else None
