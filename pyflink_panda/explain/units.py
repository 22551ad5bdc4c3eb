"""Figures as people read them, with no more digits than a prediction deserves."""


def duration(seconds: float) -> str:
    units = ((7200, 3600, "h"), (600, 60, "min"), (1, 1, "s"), (1e-3, 1e-3, "ms"), (0, 1e-6, "us"))
    return next(f"{_rounded(seconds / size, 2)} {unit}" for least, size, unit in units if seconds >= least)


def rate(records_per_second: float) -> str:
    return f"{_rounded(records_per_second, 3)} records/s"


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def _rounded(number: float, digits: int) -> str:
    return f"{float(f'{number:.{digits}g}'):,.10g}"
