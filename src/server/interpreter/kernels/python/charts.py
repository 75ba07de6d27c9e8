"""Reads a drawn figure back into the `chart` structure of E2B's clients."""
import datetime
import re

import numpy
from matplotlib import dates
from matplotlib.category import StrCategoryConverter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

UNIT = re.compile(r"\s\(([^()]*)\)|\[([^\[\]]*)\]")
MOST_POINTS = 200_000


def _label(artist, fallback):
    """matplotlib's own names start with an underscore."""
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label


def _scale(axis):
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if isinstance(converter, StrCategoryConverter):
        return "categorical"
    is_date = "date" in type(converter).__name__.lower() or type(converter).__name__ == "PeriodConverter"
    return "datetime" if is_date else axis.get_scale()


def _reader(axis):
    """Gives the function from a position on the axis to the value that was plotted there."""
    scale = _scale(axis)
    if scale == "categorical":
        names = {position: name for name, position in axis.units._mapping.items()}
        return lambda position: names.get(position, position)
    if scale != "datetime":
        return float
    # pandas draws a regular time series in periods, and not in days.
    frequency = getattr(axis, "freq", None) or getattr(axis.axes, "freq", None)

    def moment(position):
        if not numpy.isfinite(position):
            return None
        if frequency:
            import pandas

            return f"{pandas.Period(ordinal=int(position), freq=frequency).to_timestamp().isoformat()}Z"
        return dates.num2date(position, datetime.timezone.utc).isoformat().replace("+00:00", "Z")

    return moment


def _tick_at(axis, position):
    for tick, label in zip(axis.get_ticklocs(), axis.get_ticklabels()):
        if abs(tick - position) < 0.5 and label.get_text():
            return label.get_text()
    return f"{position:g}"


def _labels(x, y):
    fields = {}
    for name, axis in (("x", x), ("y", y)):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        fields.update({f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])})
    return fields


def _points(kind, axes, series):
    if sum(len(points) for _, points in series) > MOST_POINTS:
        return {}
    chart = {"type": kind, **_labels(axes.xaxis, axes.yaxis)}
    x, y = _reader(axes.xaxis), _reader(axes.yaxis)
    for name, axis, read in (("x", axes.xaxis, x), ("y", axes.yaxis, y)):
        chart[f"{name}_scale"] = _scale(axis)
        chart[f"{name}_ticks"] = [read(tick) for tick in axis.get_ticklocs()]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    chart["elements"] = [
        {"label": label, "points": [[x(across), y(up)] for across, up in numpy.ma.filled(points, numpy.nan)]}
        for label, points in series
    ]
    return chart


def _bars(axes, groups):
    """`x` is the axis of the categories, also where the bars lie on their side."""
    is_lying = getattr(groups[0], "orientation", None) == "horizontal"
    along, across = (axes.yaxis, axes.xaxis) if is_lying else (axes.xaxis, axes.yaxis)
    # A histogram's bins, or bars at numbers, are named by where they are. The nearest tick would be another's name.
    is_named = _scale(along) == "categorical" or type(along.get_major_locator()).__name__ == "FixedLocator"
    read, elements = _reader(along), []
    for index, group in enumerate(groups):
        for bar in group:
            box = bar.get_bbox()
            middle = (box.y0 + box.y1) / 2 if is_lying else (box.x0 + box.x1) / 2
            place = _tick_at(along, middle) if is_named else read(middle)
            label = place if isinstance(place, str) else f"{place:.10g}"
            value = bar.get_width() if is_lying else bar.get_height()
            # hist() labels the first bar, and not the group.
            elements.append({"label": label, "group": _label(group, _label(group[0], f"Group {index}")), "value": value})
    return {"type": "bar", **_labels(along, across), "elements": elements}


def _pie(wedges):
    slices = [
        {"label": wedge.get_label(), "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in wedges
    ]
    return {"type": "pie", "elements": slices}


def _boxes(axes, is_lying):
    """matplotlib keeps no record of a box plot, so it is known by its shape: an outline with two whiskers and a median."""
    order = slice(None, None, -1 if is_lying else 1)
    along, across = (axes.xaxis, axes.yaxis)[order]
    lines = [(line, line.get_xydata()[:, order]) for line in axes.lines]
    shapes = [patch.get_path().vertices[:, order] for patch in axes.patches if isinstance(patch, PathPatch)]
    outlines = shapes + [xy for _, xy in lines if len(xy) in (5, 11) and (xy[0] == xy[-1]).all()]
    strokes = [xy for line, xy in lines if len(xy) == 2 and line.get_linestyle() != "None"]
    # Outliers are marks with no line, which is empty if there are none. A mean is one too, but is drawn above them.
    marks = [xy for line, xy in lines if line.get_linestyle() == "None" and line.get_zorder() <= 2]
    elements = []
    for outline in outlines:
        if len(outline) < 5:
            return None
        # It goes round from the lower left corner. A notch adds three corners on each side.
        (left, low), (right, high) = outline[0], outline[5 if len(outline) > 6 else 2]
        middle = (left + right) / 2
        own = [xy for xy in strokes if numpy.isclose(xy[:, 0].mean(), middle)]
        whiskers = [xy[1, 1] for xy in own if xy[0, 0] == xy[1, 0]]
        level = [xy for xy in own if xy[0, 0] != xy[1, 0]]
        # The caps are drawn first, and are narrower or no wider. Then comes the median.
        medians = [xy[0, 1] for xy in level[2 if len(level) > 2 else 0 :]]
        if len(whiskers) != 2 or not medians:
            return None
        outliers = [value for xy in marks for at, value in xy if numpy.isclose(at, middle)]
        box = dict(min=min(whiskers), first_quartile=low, median=medians[0], third_quartile=high, max=max(whiskers))
        elements.append({"label": _tick_at(along, middle), **box, "outliers": outliers})
    return elements and {"type": "box_and_whisker", **_labels(along, across), "elements": elements}


def _content(axes):
    if axes.name != "rectilinear":
        return {}
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    if wedges:
        return _pie(wedges)
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if groups:
        return _bars(axes, groups)
    boxes = _boxes(axes, False) or _boxes(axes, True)
    if boxes:
        return boxes
    # A guide such as axhline() is placed by the axes, and not by the data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]
    dots = [each for each in axes.collections if isinstance(each, PathCollection) and len(each.get_offsets())]
    series = [(_label(each, f"Group {index}"), each.get_offsets()) for index, each in enumerate(dots)]
    series += [(_label(line, f"Line {index}"), line.get_xydata()) for index, line in enumerate(lines)]
    return _points("scatter" if dots else "line", axes, series) if series else {}


def _chart(axes):
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    return {"type": "unknown", "title": title or None, "elements": [], **_content(axes)}


def describe(figure):
    title = figure._suptitle.get_text() if figure._suptitle else None
    charts = [_chart(axes) for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart", "title": title, "elements": charts} if charts else None
