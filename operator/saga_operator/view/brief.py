"""A phase as a colour and a mark, and times made short. It imports no models, so that a list starts quickly."""

from saga_operator.api.phases import Phase

AT_WORK = "●"
_MARKS = {Phase.COMPLETED: "✓", Phase.COMPENSATED: "←", Phase.FAILED: "✗", Phase.PENDING: "○"}
_COLOURS = {
    Phase.PENDING: "cyan",
    Phase.RUNNING: "cyan",
    Phase.COMPENSATING: "yellow",
    Phase.COMPLETED: "green",
    Phase.COMPENSATED: "yellow",
    Phase.FAILED: "red",
}


def phase_colour(phase: Phase, not_ready: bool = False) -> str:
    return "red" if not_ready else _COLOURS[phase]


def phase_mark(phase: Phase) -> str:
    return _MARKS.get(phase, AT_WORK)


def span(seconds: float) -> str:
    seconds = max(0, seconds)
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"
