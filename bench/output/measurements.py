"""The rows that every benchmark group reports. This module does not import NumPy."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

# The JSON keys that differ from their field names.
_JSON_KEYS = {
    "min_ratio": "least_ratio",
    "min_rate": "least_rate",
    "max_seconds": "most_seconds",
    "max_mb": "most_mb",
}


@dataclass(frozen=True)
class BenchmarkRow:
    """One measurement with its baseline and targets.

    `group`, `subject` and `work` identify the row when two outputs are compared.
    """

    group: str
    subject: str  # usually a model name
    work: str
    seconds: float
    wall_seconds: float
    count: float = 1  # the amount of work, in `unit`
    unit: str = ""
    peak_mb: float | None = None
    baseline: str = ""
    baseline_rate: float | None = None  # in `unit` per second
    sampler: str = ""  # relative to the baseline's: "same", "better", "correlated" or "none"
    p_value: float | None = None  # of the equivalence test
    min_ratio: float | None = None
    min_rate: float | None = None
    max_seconds: float | None = None
    max_mb: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def rate(self) -> float:
        """Units of work per second."""
        return self.count / self.seconds

    @property
    def ratio(self) -> float | None:
        """The speedup over the baseline, or None without a baseline."""
        return self.rate / self.baseline_rate if self.baseline_rate else None

    @property
    def meets_targets(self) -> bool | None:
        """Whether every measured target is met, or None if no target was measured."""
        inequalities = [
            (self.min_ratio, self.ratio),
            (self.min_rate, self.rate),
            (self.seconds, self.max_seconds),
            (self.peak_mb, self.max_mb),
        ]
        checks = [low <= high for low, high in inequalities if low is not None and high is not None]
        return all(checks) if checks else None

    def with_baseline(
        self, baseline: BenchmarkRow, name: str, min_ratio: float | None = None
    ) -> Self:
        """Return a copy that is compared with the row `baseline`, shown as `name`."""
        return replace(self, baseline=name, baseline_rate=baseline.rate, min_ratio=min_ratio)

    def to_dict(self) -> dict[str, Any]:
        """Return the row as `--json` prints it."""
        fields = {_JSON_KEYS.get(name, name): value for name, value in asdict(self).items()}
        return fields | {"rate": self.rate, "ratio": self.ratio, "met": self.meets_targets}


@dataclass
class BenchmarkReport:
    """The rows and messages that the groups of one suite have produced."""

    rows: list[BenchmarkRow] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # what could not run, with the reason
    failures: list[str] = field(default_factory=list)  # wrong results, not missed targets

    def record_skip(self, reason: str) -> None:
        """Add `reason` to `skipped`, once."""
        if reason not in self.skipped:
            self.skipped.append(reason)
