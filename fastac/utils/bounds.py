"""Bounds as text that still encloses the bounded value."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def format_bounds(lower: float, upper: float, digit_count: int) -> tuple[str, str]:
    """Round `lower` down and `upper` up to `digit_count` significant digits."""

    def format_bound(bound: float, rounding: str) -> str:
        return f"{float(Context(digit_count, rounding).plus(Decimal(bound))):.{digit_count}g}"

    return format_bound(lower, ROUND_FLOOR), format_bound(upper, ROUND_CEILING)


def format_interval(lower: float, upper: float) -> str:
    """Return "[lower, upper]", rounded outward to six digits."""
    return f"[{', '.join(format_bounds(lower, upper, 6))}]"
