"""What a profile holds, and its table. Times are in microseconds, and None if not measured."""

from __future__ import annotations

from dataclasses import dataclass, field, replace


@dataclass
class Event:
    """One call, or the sum of `count` calls. Self time leaves out the events within."""

    key: str
    count: int = 1
    start: float | None = None
    cpu_time_total: float | None = None
    self_cpu_time_total: float | None = None
    device_time_total: float | None = None
    self_device_time_total: float | None = None
    input_shapes: list[list[int]] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The same as `key`."""
        return self.key

    @property
    def cpu_time(self) -> float | None:
        """The average time on the host."""
        return self.cpu_time_total and self.cpu_time_total / self.count

    @property
    def device_time(self) -> float | None:
        """The average time on the GPU."""
        return self.device_time_total and self.device_time_total / self.count


_TOTALS = ("cpu_time_total", "self_cpu_time_total", "device_time_total", "self_device_time_total")


def _duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    size, unit = next(
        each for each in ((1e6, "s"), (1e3, "ms"), (1, "us")) if max(microseconds, 1) >= each[0]
    )
    return f"{microseconds / size:.3f}{unit}"


def _share(part: float | None, whole: float) -> str:
    return "-" if part is None or not whole else f"{part / whole:.2%}"


class EventList(list[Event]):
    """Events, which print as a table."""

    @property
    def self_cpu_time_total(self) -> float:
        """The time of all events on the host."""
        return sum(event.self_cpu_time_total or 0 for event in self)

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        """Return one event for each name, or for each name and shapes."""
        groups: dict[tuple[str, str], Event] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shape else []
            group = groups.get((event.key, str(shapes)))
            if group is None:
                groups[event.key, str(shapes)] = replace(event, start=None, input_shapes=shapes)
                continue
            group.count += event.count
            for name in _TOTALS:
                if getattr(event, name) is not None:
                    setattr(group, name, (getattr(group, name) or 0) + getattr(event, name))
        return EventList(groups.values())

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        *,
        max_name_column_width: int | None = 55,
        header: str | None = None,
    ) -> str:
        """Return the events as text, sorted by an attribute such as "cpu_time_total"."""
        events = list(self)
        if sort_by is not None:
            key = sort_by.replace("cuda", "device")
            if key not in (*_TOTALS, "cpu_time", "device_time", "count"):
                raise ValueError(f"table: sort_by={sort_by!r} is not among what was measured")
            events.sort(key=lambda event: -(getattr(event, key) or 0))
        host = self.self_cpu_time_total
        device = sum(event.self_device_time_total or 0 for event in self)
        has_device = any(event.device_time_total is not None for event in self)
        has_shapes = any(event.input_shapes for event in self)
        titles = ["Name", "Self CPU %", "Self CPU", "CPU total %", "CPU total", "CPU time avg"]
        titles += ["Self GPU", "Self GPU %", "GPU total", "GPU time avg"] * has_device
        rows = [[*titles, "# of Calls", *["Input Shapes"] * has_shapes]]
        for event in events if row_limit < 0 else events[:row_limit]:
            row = [event.key[:max_name_column_width]]
            for time in (event.self_cpu_time_total, event.cpu_time_total):
                row += [_share(time, host), _duration(time)]
            row.append(_duration(event.cpu_time))
            if has_device:
                own = event.self_device_time_total
                row += [_duration(own), _share(own, device)]
                row += [_duration(event.device_time_total), _duration(event.device_time)]
            rows.append([*row, str(event.count), *[str(event.input_shapes)] * has_shapes])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rule = "  ".join("-" * width for width in widths)
        first, *rest = ("  ".join(map(str.rjust, row, widths)) for row in rows)
        lines = [*[header or ""] * bool(header), rule, first, rule, *rest, rule]
        lines.append(f"Self CPU time total: {_duration(host)}")
        lines += [f"Self GPU time total: {_duration(device)}"] * has_device
        return "\n".join(lines) + "\n"

    def __str__(self) -> str:
        return self.table()
