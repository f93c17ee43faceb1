"""Natural actor-critic with the belief-weighted critic, on a finite model."""

import numpy as np

from fastac.algorithms.nac.cost_model import CostEstimate
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.algorithms.nac.loop import TrainingLoop
from fastac.kernels.finite.belief_weighting import AdvantageSums, BeliefWeightedSampler
from fastac.kernels.finite.sampler import FiniteSampler
from fastac.kernels.nac.loop import Hyperparameters
from fastac.kernels.nac.updates import create_advantage_cache


class BeliefWeightedTrainer(FiniteTrainer):
    """Trains the asymmetric critic on the same samples, and averages it for the actor."""

    def create_loop(
        self,
        seed: int,
        theta: np.ndarray,
        params: Hyperparameters,
        costs: CostEstimate,
        eval_every: int,
    ) -> tuple[TrainingLoop, FiniteSampler]:
        loop, sampler = super().create_loop(seed, theta, params, costs, eval_every)
        if not params.npg_steps:  # without an actor, this is the asymmetric critic
            return loop, sampler
        mdp = self.mdp
        # Stratified TD samples follow another belief. The actor's strata never split agent states.
        is_stratified = (self.settings.visitation_exponent or 1) < 1
        td_counts = np.zeros(0 if is_stratified else mdp.pair_count)
        counted_iteration, summed_iteration = np.full((2, 1), -1)
        td_sums, batch_sums = (
            AdvantageSums(
                np.zeros(mdp.agent_state_count * mdp.action_count), np.zeros(mdp.agent_state_count)
            )
            for _ in range(2)
        )
        loop.sampler = BeliefWeightedSampler(
            sampler,
            loop.learner,
            params,
            td_counts,
            counted_iteration,
            summed_iteration,
            td_sums,
            batch_sums,
            create_advantage_cache(mdp.pair_count, mdp.action_count),
        )
        loop.checkpoint_arrays |= {
            "belief_counts": td_counts,
            "belief_iteration": counted_iteration,
        }
        return loop, sampler
