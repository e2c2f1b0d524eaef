"""Makes tqdm's bars the page's own, which stay in their place whatever else is printed."""

import io
import sys
import uuid
from typing import Any

from webml.display import _screens


class _Place(io.StringIO):
    """Where a bar is in a page. As the bar's file, it swallows the moves of a terminal's cursor."""

    def __init__(self, page: _screens.Page) -> None:
        super().__init__()
        self.id = uuid.uuid4().hex
        self.page = page

    def write(self, text: str) -> int:
        return len(text)


def adapt(module: Any) -> None:
    """Adjust `tqdm.std` for a tab."""
    draw_as_text = module.tqdm.display

    def display(bar: Any, msg: str | None = None, pos: int | None = None) -> Any:
        page = _screens.page()
        if page and bar.fp in (sys.stdout, sys.stderr):
            bar.fp, bar.sp = _Place(page), bar.status_printer(_Place(page))
        if page is None or not isinstance(bar.fp, _Place):
            return draw_as_text(bar, msg, pos)
        # A bar that an earlier run left open is closed whenever it is collected.
        if page is bar.fp.page or not bar.disable:
            bar.fp.page = page
            text = bar.format_meter(**{**bar.format_dict, "ncols": 0}) if msg is None else msg
            fraction = float(bar.n / bar.total) if bar.total else 1 if bar.disable else None
            page.send({"kind": "progress", "id": bar.fp.id, "text": text, "fraction": fraction})
        return True

    module.tqdm.display = display
    module.tqdm.monitor_interval = 0  # The monitor is a thread, and a tab has none.


def adapt_notebook(module: Any) -> None:
    """Give `tqdm.notebook` the ordinary bar, since its own needs Jupyter's widgets."""
    module.tqdm = module.tqdm_notebook = module.std_tqdm
