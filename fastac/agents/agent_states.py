"""The numbering of agent states, for users who index arrays by them."""

import os

from fastac.agents.memory import resolve_memory
from fastac.models.finite import Model
from fastac.problems.loading import load_finite_model
from fastac.product_mdp import build_product_mdp
from fastac.settings.training import DEFAULT_MEMORY, Settings
from fastac.settings.value_types import CustomValue


def agent_states(
    model: str | os.PathLike[str] | Model,
    memory: CustomValue | None = DEFAULT_MEMORY,
    *,
    discount: float | None = None,
    first_observation: bool | None = None,
) -> list[str]:
    """List the agent states in the order in which a run with these settings numbers them.

    Args:
        model: A finite model: a built-in name, a path or a `Model`.
        memory: The `memory` setting: a name such as "window:2", a table, its file, or a function.
        discount: Overrides the model's discount factor.
        first_observation: Overrides whether an observation precedes the first action.

    Returns:
        The label of each agent state z = 0, 1, …

    Raises:
        InputError: The model is not finite, or the memory is invalid or exceeds a size limit.
    """
    settings = Settings(memory=memory, discount=discount, first_observation=first_observation)
    finite_model = load_finite_model(model, settings.discount, settings.first_observation)
    memory = DEFAULT_MEMORY if settings.memory is None else settings.memory
    return build_product_mdp(
        finite_model, resolve_memory(finite_model, memory)
    ).memory.names.tolist()
