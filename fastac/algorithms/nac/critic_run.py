"""TD alone, for a fixed policy."""

import numpy as np

from fastac.algorithms.nac.cost_model import estimate_costs
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.errors import NumericalError
from fastac.exact.visitation import NOT_CONVERGED_MESSAGE


class CriticRun:
    """The trainer's critic for policy[agent state, action], up to the trainer's `td_steps`.

    `sampler` is the user's setting: without NPG samples, `auto` may select another method.
    """

    def __init__(self, trainer: FiniteTrainer, policy: np.ndarray, seed: int, sampler: str) -> None:
        params = trainer.hyperparameters._replace(npg_steps=0)
        bootstrap = trainer.settings.bootstrap
        costs = estimate_costs(trainer.agent, sampler, params.td_steps, 0, bootstrap)
        with np.errstate(divide="ignore"):
            logits = np.log(policy, dtype=float).ravel()
        self.trainer, self.sampler = trainer, costs.sampler
        self.loop, self._finite_sampler = trainer.create_loop(seed, logits, params, costs, 0)

    @property
    def step_count(self) -> int:
        """The number of TD updates so far."""
        return int(self.loop.learner.loop_state["td_steps_done"])

    def advance(self, until: int) -> None:
        """Make one short call towards `until` steps. The samples depend on each `until`."""
        params = self.loop.hyperparameters
        self.loop.hyperparameters = params._replace(td_steps=max(until, self.step_count))
        self.loop.advance(1)
        if self._finite_sampler.has_failed():
            raise NumericalError(NOT_CONVERGED_MESSAGE)

    def compute_values(self) -> np.ndarray:
        """Return the averaged critic [input, action] in the model's units, after `until` steps."""
        weights, offset = self.loop.get_critic_weights()
        scaled_values = self.trainer.agent.critic.compute_values(weights)
        return self.trainer.scaling.span * scaled_values + offset
