"""DAgger (Ross, Gordon and Bagnell, 2011) for a tabular or log-linear student of a finite model.

Each iteration samples nonterminal pairs (s, z) from the student's discounted visitation, adds the
expert's action distribution in s to the labels of z, and fits the student to all labels so far.
"""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fastac.agents.finite import build_finite_agent
from fastac.algorithms.base import build_schema, check_checkpoint_shapes, is_snapshot_due
from fastac.algorithms.distillation import base
from fastac.algorithms.distillation.table_experts import TableExperts
from fastac.algorithms.nac.cost_model import estimate_costs, estimate_memory_bytes
from fastac.algorithms.nac.finite import POLICY_QUANTITIES, POLICY_SNAPSHOTS
from fastac.algorithms.nac.presets import compute_default_steps
from fastac.environments.finite_tables import find_terminal_states
from fastac.errors import InputError, format_option
from fastac.exact.visitation import compute_return, compute_visitation
from fastac.features.finite import FeatureMatrix
from fastac.models.finite import Model
from fastac.schema import Arrays, Schema
from fastac.settings.training import Settings
from fastac.utils.arrays import log_softmax

_FIT_ITERATIONS = 20  # of L-BFGS, which continues from the previous iteration's weights
_ADVANCE_SECONDS = 0.05


class FiniteDistillationTrainer:
    """A `Trainer` whose student has linear features, on a finite model.

    Raises:
        InputError: The memory, the sampler or the expert does not suit distillation.
    """

    extendable = True

    def __init__(self, model: Model, given: Settings) -> None:
        if given.sampler in ("rollout", "markov"):
            raise InputError(
                f"{format_option('sampler', given.sampler)} does not apply to distillation on a "
                "finite model, which samples the exact visitation: choose auto, exact or expected"
            )
        # The agent needs a critic, and this one is the smallest.
        with_critic = replace(given, critic="symmetric", critic_features="tabular")
        self.agent, settings, fingerprints = build_finite_agent(model, with_critic)
        mdp = self.mdp = self.agent.mdp
        base.check_memory(mdp.memory.node_count, settings)
        self.experts = TableExperts(model, given.expert)
        # Labels after an episode's end would outweigh those of states with the same agent state.
        is_terminal = find_terminal_states(model)[mdp.state]
        self.is_queried = ~is_terminal | is_terminal.all()
        settings, self.fingerprints = base.record_expert(
            settings, fingerprints, self.experts.content_hash
        )
        self.iteration_count = given.iterations or base.DEFAULT_ITERATIONS
        self.eval_every = given.eval_every or 1
        # As many samples as an iteration of the natural actor-critic takes.
        default_count = 2 * compute_default_steps(mdp.afterstate.size, mdp.discount)
        self.query_count = given.expert_queries or default_count
        self.settings = replace(
            settings,
            sampler="expected" if given.sampler == "expected" else "exact",
            iterations=self.iteration_count,
            eval_every=self.eval_every,
            expert_queries=self.query_count,
        )
        self.memory_bytes = estimate_memory_bytes(self.agent)
        fit_seconds = 0.0
        if (features := self.agent.actor.table) is not None:
            fit_seconds = _FIT_ITERATIONS * (1e-4 + 4e-9 * features.size)
        solve_seconds = 2 * estimate_costs(self.agent, "exact", 1, 1, 1).iteration_seconds
        self.estimated_seconds = self.iteration_count * (3e-4 + solve_seconds + fit_seconds)

    @cached_property
    def schema(self) -> Schema:
        mdp = self.mdp
        return build_schema(
            self.settings,
            axes={
                "agent_state": mdp.memory.names,
                "action": np.array(mdp.action_names, object),
                "policy_feature": np.arange(self.agent.actor.feature_count),
            },
            quantities=POLICY_QUANTITIES | base.QUANTITIES,
            snapshots=POLICY_SNAPSHOTS,
            constants=base.omit_critic(self.agent.constants),
            attributes={
                "returns": "exact",
                "reachable_pairs": mdp.pair_count,
                "step_samples": self.query_count,
            },
        )

    def start_run(self, seed: int, state: Arrays | None = None) -> FiniteDistillationRun:
        return FiniteDistillationRun(self, seed, state)


class FiniteDistillationRun:
    """A `Run` whose aggregated data set is the total label weight of each (z, a)."""

    def __init__(self, trainer: FiniteDistillationTrainer, seed: int, state: Arrays | None) -> None:
        self._trainer, self._seed, mdp = trainer, seed, trainer.mdp
        theta = trainer.agent.get_initial_weights(seed)
        self._theta = np.zeros(trainer.agent.actor.feature_count) if theta is None else theta
        self._labels = np.zeros((mdp.agent_state_count, mdp.action_count))
        self.iteration = 0
        if state is not None:
            check_checkpoint_shapes(self.get_checkpoint(), state)
            self._theta, self._labels = state["theta"].copy(), state["labels"].copy()
            self.iteration = int(state["iteration"].item())

    def advance(self) -> Arrays:
        rows: dict[str, list[float | np.ndarray]] = {}
        deadline = time.monotonic() + _ADVANCE_SECONDS
        while self.iteration < self._trainer.iteration_count:
            for name, value in self._run_iteration().items():
                rows.setdefault(name, []).append(value)
            if time.monotonic() >= deadline:
                break
        return {name: np.array(curve) for name, curve in rows.items()}

    def get_checkpoint(self) -> Arrays:
        return {
            "iteration": np.array([self.iteration]),
            "theta": self._theta.copy(),
            "labels": self._labels.copy(),
        }

    def get_outcome(self) -> Arrays:
        policy, _, expected_return = self._evaluate_policy()
        outcome = {
            "expected_return": np.array([expected_return]),
            "policy": policy,
            "policy_weights": self._theta.copy(),
            "expert_return": np.array(self._trainer.experts.compute_return(self._seed)),
        }
        if self._trainer.settings.snapshot_every:
            outcome["policy_snapshots"] = policy[None]
        return outcome

    def _evaluate_policy(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the student's probabilities, its visitation of pairs, and its return."""
        mdp, policy = self._trainer.mdp, self._trainer.agent.actor.compute_policy(self._theta)
        visitation = compute_visitation(mdp, policy)
        return policy, visitation, compute_return(mdp, policy, visitation)

    def _run_iteration(self) -> dict[str, float | np.ndarray]:
        trainer, mdp, features = self._trainer, self._trainer.mdp, self._trainer.agent.actor
        policy, visitation, expected_return = self._evaluate_policy()
        frequencies = visitation.clip(min=0) * trainer.is_queried
        frequencies /= frequencies.sum()
        if trainer.settings.sampler != "expected":
            rng = np.random.default_rng([self._seed, self.iteration])
            frequencies = rng.multinomial(trainer.query_count, frequencies) / trainer.query_count
        shape = mdp.agent_state_count, mdp.model.states
        joint = sparse.coo_array((frequencies, (mdp.agent_state, mdp.state)), shape)
        new_labels = joint @ trainer.experts.get_table(self._seed)
        log_policy = log_softmax(features.compute_values(self._theta))
        row: dict[str, float | np.ndarray] = {"imitation_loss": -(new_labels * log_policy).sum()}
        if self.iteration % trainer.eval_every == 0:
            row["expected_return"] = expected_return
        if is_snapshot_due(trainer.settings, self.iteration):
            row["policy_snapshots"] = policy
        self._labels += new_labels
        self._theta = fit_policy(features, self._labels, self._theta)
        self.iteration += 1
        return row


def fit_policy(features: FeatureMatrix, labels: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Minimize the cross-entropy -Σ labels[z, a] log π(a|z), starting from the weights `theta`.

    Tabular features have a closed form, in which an agent state without labels keeps its weights.
    """
    totals = labels.sum(axis=1, keepdims=True)
    if features.table is None:
        logits, is_labeled = features.compute_values(theta).copy(), totals[:, 0] > 0
        logits[is_labeled] = base.compute_frequency_logits(labels[is_labeled])
        return logits.ravel()
    from scipy.optimize import minimize  # slow to import

    transposed, scale = features.table.T, 1 / totals.sum()

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_policy = log_softmax(features.compute_values(weights))
        residuals = totals * np.exp(log_policy) - labels
        return -scale * (labels * log_policy).sum(), scale * (transposed @ residuals.ravel())

    options = {"maxiter": _FIT_ITERATIONS, "gtol": 1e-10, "ftol": 1e-14}
    return minimize(
        compute_loss_and_gradient, theta, jac=True, method="L-BFGS-B", options=options
    ).x
