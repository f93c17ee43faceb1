"""The reference returns that are stored with every finite result."""

import math

from fastac.exact.baselines import compute_trivial_return, mdp_return, uniform_return
from fastac.models.finite import Model
from fastac.planning.anytime import AnytimeRun
from fastac.utils.blas import limit_blas_threads

# Work is in nanoseconds as estimated from operation counts. Its terms follow a default run's:
# the samples, which grow with a square root up to a limit, and the solve for the visitation.
_BASE_WORK, _WORK_PER_ROOT_SIZE, _MAX_SAMPLING_WORK, _WORK_PER_ENTRY = 5e6, 1e5, 4e8, 600
_MEMORY_BYTES = 1 << 28


@limit_blas_threads()
def compute_baselines(model: Model) -> dict[str, float]:
    """Return the trivial returns, the fully observed optimum, and bounds on the optimal return.

    The solver's budget depends on the model alone, so all runs and shards store the same bounds.
    """
    size = model.reward.size / (1 - model.discount)
    work = _BASE_WORK + min(_WORK_PER_ROOT_SIZE * math.sqrt(size), _MAX_SAMPLING_WORK)
    work += _WORK_PER_ENTRY * (model.transition.nnz + model.observation.nnz)
    solution = AnytimeRun(model, max_work=work, memory_bytes=_MEMORY_BYTES).solve()
    trivial_return, observed_return = compute_trivial_return(model), mdp_return(model)
    lower_bound = max(solution.lower_bound, trivial_return)
    return {
        "uniform_return": uniform_return(model),
        "trivial_return": trivial_return,
        "mdp_return": observed_return,
        "optimum_lower_bound": lower_bound,
        "optimum_upper_bound": max(min(solution.upper_bound, observed_return), lower_bound),
    }
