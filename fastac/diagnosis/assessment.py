"""From an experiment's finished runs to gains, verdicts and losses."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.diagnosis.experiment import Experiment
from fastac.diagnosis.result_types import (
    NEAR_OPTIMUM_THRESHOLDS,
    CriticDiagnosis,
    MemoryDiagnosis,
)
from fastac.diagnosis.sequential import Interval, compute_anytime_interval, decide_verdict
from fastac.diagnosis.variants import COMPARED_CRITICS, Variant
from fastac.product_mdp import ProductMdp
from fastac.results.selection import find_best_return, is_estimated

_THRESHOLD_FRACTION = 0.01
_CONVERGENCE_THRESHOLDS = (
    0.01  # limits that differ by less are equal but for incomplete convergence
)
_RELATIVE_ROUNDING = 1e-6  # of the size of the returns


@dataclass
class References:
    """Returns that do not come from the experiment's runs. All are None for a simulator.

    Attributes:
        memory_returns: The best return that exact gradients found with each memory.
    """

    uniform_return: float | None = None
    trivial_return: float | None = None
    solver_return: float | None = None
    upper_bound: float | None = None
    memory_returns: dict[str, float] = field(default_factory=dict)


class Assessment:
    """The conclusions that the runs finished so far support.

    Args:
        experiment: The runs.
        references: What the solver and exact gradients found.
        gain_threshold: The smallest gain that counts. None for the default.
    """

    def __init__(
        self, experiment: Experiment, references: References, gain_threshold: float | None
    ) -> None:
        self._experiment, self._references = experiment, references
        self._variants = experiment.list_variants()
        self._best_returns = dict(references.memory_returns)
        for variant in self._variants:
            configuration = experiment.get_configuration(variant)
            best_return = find_best_return(configuration)
            if is_estimated(configuration) and references.upper_bound is not None:
                best_return = min(best_return, references.upper_bound)
            previous = self._best_returns.get(variant.memory, -math.inf)
            self._best_returns[variant.memory] = max(previous, best_return)
        known = [references.solver_return, references.trivial_return, *self._best_returns.values()]
        self.best_known_return = max(
            (value for value in known if value is not None), default=math.nan
        )
        trivial_return = references.trivial_return
        if trivial_return is None:
            trivial_return = self._estimate_initial_return()
        self.trivial_return = trivial_return
        self.gain_threshold = gain_threshold or self._compute_default_threshold(trivial_return)
        self.tolerance = NEAR_OPTIMUM_THRESHOLDS * self.gain_threshold

    def assess_memory(self, memory: str, information: str | None = None) -> MemoryDiagnosis:
        """Compare the critics with `memory`. An informed critic counts if it has `information`."""
        experiment = self._experiment
        pair = [Variant(memory, critic) for critic in COMPARED_CRITICS]
        seed_count = min(map(experiment.count_seeds, pair))
        returns = [experiment.get_final_returns(variant)[:seed_count] for variant in pair]
        interval = compute_anytime_interval(gains := returns[0] - returns[1])
        verdict = decide_verdict(interval, self.gain_threshold)
        asymmetric_limit, symmetric_limit = map(self._get_limit_return, pair)
        predicted_gain = None
        if asymmetric_limit is not None and symmetric_limit is not None:
            predicted_gain = asymmetric_limit - symmetric_limit
            if abs(predicted_gain) < _CONVERGENCE_THRESHOLDS * self.gain_threshold:
                predicted_gain = 0.0
        speedup = speedup_interval = None
        if verdict == "no_effect":
            speedup, speedup_interval = self._estimate_speedup(pair, np.minimum(*returns))
        best_return = self._get_best_return(memory)
        mdp, memory_loss = get_product_mdp(experiment, memory), None
        if mdp is not None and best_return is not None:
            memory_loss = self.best_known_return - best_return
        variants = dict.fromkeys([*pair, *self._variants])
        return MemoryDiagnosis(
            memory=memory,
            agent_state_count=None if mdp is None else mdp.agent_state_count,
            iterations=experiment.get_trainer(pair[0]).settings.iterations or 0,
            seed_count=seed_count,
            gain=float(gains.mean()) if seed_count else None,
            gain_interval=interval,
            verdict=verdict,
            predicted_gain=predicted_gain,
            speedup=speedup,
            speedup_interval=speedup_interval,
            best_return=best_return,
            memory_loss=memory_loss,
            critics={
                variant.critic: self._assess_critic(variant, seed_count if variant in pair else 0)
                for variant in variants
                if variant in self._variants
                and variant.memory == memory
                and not variant.is_limit
                and variant.information in (None, information)
            },
        )

    def _assess_critic(self, variant: Variant, paired_count: int) -> CriticDiagnosis:
        returns = self._experiment.get_final_returns(variant)[: paired_count or None]
        config = self._experiment.get_configuration(variant).number
        critic = CriticDiagnosis(config, len(returns), float(returns.mean()))
        limit_return = self._get_limit_return(variant)
        best_return = self._get_best_return(variant.memory)
        if limit_return is None or best_return is None:
            return critic
        unbiased_return = self._get_limit_return(Variant(variant.memory, "asymmetric"))
        bias_loss = 0.0 if unbiased_return is None else max(unbiased_return - limit_return, 0.0)
        losses = {
            "memory": self.best_known_return - best_return,
            "bias": bias_loss,
            "local_optimum": best_return - limit_return - bias_loss,
            "sampling": limit_return - critic.final_return,
        }
        # If noise improves on the limit, that part of the critic loss does not limit the runs.
        effective, recovered = dict(losses), max(-losses["sampling"], 0.0)
        effective["bias"] -= max(recovered - losses["local_optimum"], 0.0)
        effective["local_optimum"] -= recovered
        largest = max(effective, key=effective.__getitem__)
        return replace(
            critic,
            limit_return=limit_return,
            critic_loss=best_return - limit_return,
            local_optimum_loss=losses["local_optimum"],
            bias_loss=bias_loss,
            sampling_loss=losses["sampling"],
            limited_by=largest if effective[largest] > self.gain_threshold else None,
        )

    def _get_limit_return(self, variant: Variant) -> float | None:
        returns = self._experiment.get_final_returns(variant.limit)
        return float(returns.mean()) if len(returns) else None

    def _get_best_return(self, memory: str) -> float | None:
        returns = [
            value for other, value in self._best_returns.items() if contains_memory(memory, other)
        ]
        return max(returns) if memory in self._best_returns else None

    def _estimate_initial_return(self) -> float:
        """Every run starts from the uniform policy, and first estimates its return."""
        if not self._variants:
            return math.nan
        variant = self._variants[0]
        returns = self._experiment.get_configuration(variant)["expected_return"]
        return float(returns[: self._experiment.count_seeds(variant), 0].mean())

    def _compute_default_threshold(self, trivial_return: float) -> float:
        """If a constant action is optimal, the scale is the gain over the uniform policy."""
        best, uniform_return = self.best_known_return, self._references.uniform_return
        uniform_return = trivial_return if uniform_return is None else uniform_return
        rounding = _RELATIVE_ROUNDING * (max(abs(best), abs(uniform_return)) or 1.0)
        for baseline in (trivial_return, uniform_return):
            if best - baseline > rounding:
                return _THRESHOLD_FRACTION * (best - baseline)
        return rounding

    def _estimate_speedup(
        self, pair: list[Variant], final_returns: np.ndarray
    ) -> tuple[float | None, Interval | None]:
        """Compare the iterations until each seed comes near the lower of its `final_returns`."""
        iterations = []
        for variant in pair:
            configuration = self._experiment.get_configuration(variant)
            curves = configuration["expected_return"][: len(final_returns)]
            is_near = curves >= final_returns[:, None] - self.tolerance
            iterations.append(configuration.axis("eval_iteration")[is_near.argmax(axis=1)])
        if np.min(iterations) == 0:  # the initial policy is near already
            return None, None
        log_ratios = np.log(iterations[1] / iterations[0])
        interval = compute_anytime_interval(log_ratios)
        return math.exp(log_ratios.mean()), interval and Interval(*map(math.exp, interval))


def get_product_mdp(experiment: Experiment, memory: str) -> ProductMdp | None:
    """Return the model joined with `memory`, or None if its pairs cannot be listed."""
    trainer = experiment.get_trainer(Variant(memory, "asymmetric"))
    return trainer.mdp if isinstance(trainer, FiniteTrainer) else None


def contains_memory(memory: str, other: str) -> bool:
    """Return whether the names show that `memory` can represent every policy of `other`."""
    (kind, _, length), (other_kind, _, other_length) = memory.partition(":"), other.partition(":")
    if (kind, other_kind) in (("window", "window"), ("history", "window"), ("history", "history")):
        return int(length) >= int(other_length)
    return other in (memory, "none")
