"""A matplotlib backend whose figures become results: at show(), or else at the end of the cell."""
import io
import sys

import matplotlib
from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase, _Backend
from matplotlib.backends.backend_agg import FigureCanvasAgg

from . import charts, results


class Manager(FigureManagerBase):
    def show(self):
        results.publish(self.canvas.figure)


class Canvas(FigureCanvasAgg):
    manager_class = Manager


@_Backend.export
class Backend(_Backend):
    FigureCanvas = Canvas
    FigureManager = Manager

    @classmethod
    def show(cls, *_, **__):
        for manager in sorted(Gcf.get_all_fig_managers(), key=lambda manager: manager.num):
            try:
                figure = manager.canvas.figure
                is_shown = getattr(figure, "_cofferdam_shown", False) and not figure.stale
                if len(figure.get_children()) > 1 and not is_shown:
                    manager.show()
            finally:
                Gcf.destroy(manager)


def bundle_of(figure):
    picture = io.BytesIO()
    figure.savefig(picture, format="png", bbox_inches="tight")
    bundle = {"text/plain": repr(figure), "image/png": picture.getvalue()}
    try:
        bundle["chart"] = charts.describe(figure)
    except Exception as error:
        print(f"the figure's chart data could not be read: {error!r}", file=sys.stderr)
    # Any change makes it stale again, and so worth showing again.
    figure._cofferdam_shown, figure.stale = True, False
    return bundle


def finish_cell():
    if dict.get(matplotlib.rcParams, "backend") == f"module://{__name__}":
        Backend.show()
