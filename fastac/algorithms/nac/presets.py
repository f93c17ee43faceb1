"""The defaults of the `paper` and `practical` presets, and the loop's hyperparameters."""

import math
from dataclasses import asdict, dataclass, replace

from fastac.errors import InputError, format_option
from fastac.kernels.nac.loop import Hyperparameters
from fastac.settings.training import Settings

DEFAULT_ITERATIONS = 1000
_PILOT_STEPS = 1 << 15
# From here on, the states that an episode passes once get about 1 sample in 1000, or fewer.
_MIN_STRATIFIED_DISCOUNT = 0.999
_DEFAULT_VISITATION_EXPONENT = 0.5


@dataclass(frozen=True)
class ResolvedSettings:
    """Settings that every preset resolves to numbers."""

    iterations: int
    td_steps: int
    npg_steps: int
    radius: float
    td_rate: float
    npg_rate: float
    policy_rate: float

    def apply_to(self, settings: Settings) -> Settings:
        return replace(settings, **asdict(self))


def compute_default_steps(row_count: int, discount: float) -> int:
    """Return K and N for any critic. They grow with the reachable (s, z, a) and the horizon."""
    return 10_000 * min(1 + math.ceil(math.sqrt(row_count / (1 - discount)) / 42), 100)


def compute_default_radius(feature_count: int, discount: float) -> float:
    """Return a radius that, with tabular features, contains every Q-function of scaled rewards."""
    return math.sqrt(feature_count) / (1 - discount)


def resolve_preset(
    settings: Settings,
    discount: float,
    feature_count: int,
    default_steps: int,
    iterations: int = DEFAULT_ITERATIONS,
    is_disjoint: tuple[bool, bool] = (False, False),
) -> ResolvedSettings:
    """Return the sizes and rates, with the preset's defaults for those that `settings` omits.

    Args:
        settings: The user's settings.
        discount: The model's discount.
        feature_count: The number of the critic's features.
        default_steps: The default of `td_steps` and `npg_steps`.
        iterations: The default number of iterations.
        is_disjoint: For the critic and the policy, whether no row has two non-zeros. Large step
            sizes are then stable, and they keep the values of rare actions up to date.
    """
    iterations = settings.iterations or iterations
    # Additive features of a single variable are disjoint, but compared critics get equal rates.
    is_additive = (settings.critic_features or settings.features) in ("additive", "factored")
    td_steps, npg_steps = settings.td_steps or default_steps, settings.npg_steps or default_steps
    radius = settings.radius or compute_default_radius(feature_count, discount)
    td_rate, npg_rate, policy_rate = (
        0.5 if is_disjoint[0] and not is_additive else 0.1,
        0.1 if is_disjoint[1] else 0.05,
        0.05,
    )
    if settings.preset == "paper":
        td_rate = 1 / math.sqrt(td_steps)
        npg_rate = radius * math.sqrt((1 - discount) / (2 * npg_steps))
        policy_rate = 1 / math.sqrt(iterations)
    return ResolvedSettings(
        iterations,
        td_steps,
        npg_steps,
        radius,
        settings.td_rate or td_rate,
        settings.npg_rate or npg_rate,
        settings.policy_rate or policy_rate,
    )


def resolve_visitation_exponent(settings: Settings, discount: float, sampler: str) -> float | None:
    """Return the given exponent or the default. None, like 1, samples the visitation as it is.

    Raises:
        InputError: An exponent below 1 is given, and the resolved `sampler` is not `exact`.
    """
    exponent = settings.visitation_exponent
    if exponent is None:
        applies = settings.preset == "practical" and sampler == "exact"
        if applies and discount >= _MIN_STRATIFIED_DISCOUNT:
            return _DEFAULT_VISITATION_EXPONENT
    elif exponent < 1 and sampler != "exact":
        raise InputError(
            f"{format_option('visitation_exponent', exponent)} needs "
            f"{format_option('sampler', 'exact')} and a finite model, but the sampler is "
            f"{sampler}: choose exact, or omit {format_option('visitation_exponent')}"
        )
    return exponent


def is_extendable(settings: Settings) -> bool:
    """Return whether no default depends on `iterations`, so that a longer run begins equally."""
    return settings.preset != "paper" or settings.policy_rate is not None


def build_hyperparameters(
    settings: Settings,
    resolved: ResolvedSettings,
    discount: float,
    reward_span: float,
    is_block_local: bool = False,
) -> Hyperparameters:
    """Return the kernels' settings, for rewards divided by `reward_span`."""
    is_practical = settings.preset == "practical"
    return Hyperparameters(
        td_steps=resolved.td_steps,
        npg_steps=resolved.npg_steps,
        pilot_steps=min(resolved.td_steps, _PILOT_STEPS) if is_practical else 0,
        bootstrap_discount=discount**settings.bootstrap,
        td_rate=resolved.td_rate,
        npg_rate=resolved.npg_rate,
        policy_rate=resolved.policy_rate,
        entropy_weight=settings.entropy / reward_span,
        is_practical=is_practical,
        is_block_local=is_block_local,
    )
