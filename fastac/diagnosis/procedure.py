"""Which runs a diagnosis does, and in which order, within its time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastac.agents.memory import get_auto_memory, is_auto_memory
from fastac.diagnosis.assessment import Assessment, References, get_product_mdp
from fastac.diagnosis.experiment import Experiment, SeedCounts
from fastac.diagnosis.result_types import MemoryDiagnosis, VariableSelection
from fastac.diagnosis.sequential import MIN_SEED_COUNT
from fastac.diagnosis.variables import Subset, find_smallest_subset
from fastac.diagnosis.variants import (
    BELIEF_WEIGHTED,
    COMPARED_CRITICS,
    DISTILLATION,
    INTERMEDIATE_MEMORIES,
    Variant,
)
from fastac.errors import InputError
from fastac.exact.policy_ascent import find_best_policy
from fastac.models.finite import Model
from fastac.product_mdp import ProductMdp

_SURVEY_SEED_COUNT = 2
_ALTERNATIVE_SEED_COUNT = 4
_INTERMEDIATE_MEMORY_SHARE = 0.15  # of the timeout, for the first runs of such a memory
_ASCENT_SHARE = 0.03  # of the timeout, for the exact gradients of each memory
_ASCENT_STEP_COUNT = 100
_RANDOM_START_COUNT = 8
_KEPT_GAIN_FRACTION = 0.9


class Procedure:
    """The steps of a diagnosis. Each does as much as its estimated time allows.

    Attributes:
        memories: The names of the memories that were surveyed.
        variables: The result of `select_variables`.
        skipped: The memories and critics for which there was no time.
        notes: What else was left out, and why.
    """

    def __init__(
        self,
        experiment: Experiment,
        references: References,
        gain_threshold: float | None,
        max_seed_count: int,
        report_progress: Callable[[str], None],
    ) -> None:
        self.experiment, self.references = experiment, references
        self.memories: list[str] = []
        self.variables: VariableSelection | None = None
        self.skipped: list[str] = []
        self.notes: list[str] = []
        self._gain_threshold, self._max_seed_count = gain_threshold, max_seed_count
        self._report_progress, self._deadline = report_progress, experiment.deadline

    @property
    def information(self) -> str | None:
        """The selected state variables, as the informed critic's setting."""
        return None if self.variables is None else "+".join(self.variables.names)

    def run(self, memories: Sequence[Any], are_required: bool) -> None:
        """Do all steps. Unless the `memories` `are_required`, needless ones are left out."""
        self.survey_memories(memories, are_required)
        if not self.experiment.list_variants():
            return
        has_exact_expert = isinstance(self.experiment.model, Model)
        if has_exact_expert:  # distillation then costs less than one seed of a critic
            self.try_distillation()
        self.add_seeds(min(MIN_SEED_COUNT, self._max_seed_count))
        if not has_exact_expert:
            self.try_distillation()
        self.try_other_critics()
        self.select_variables()
        self.add_seeds(self._max_seed_count)

    def estimate_missing_seconds(self) -> float:
        """Estimate the time in which every surveyed memory would get enough seeds for a verdict."""
        seed_count = min(MIN_SEED_COUNT, self._max_seed_count)
        variants = (Variant(name, critic) for name in self.memories for critic in COMPARED_CRITICS)
        return self.experiment.estimate_seconds(dict.fromkeys(variants, seed_count))

    def assess(self) -> Assessment:
        return Assessment(self.experiment, self.references, self._gain_threshold)

    def assess_memories(self) -> list[MemoryDiagnosis]:
        assessment = self.assess()
        return [assessment.assess_memory(memory, self.information) for memory in self.memories]

    def survey_memories(self, memories: Sequence[Any], are_required: bool) -> None:
        """Run a few seeds and the limits of both critics, and search for each memory's optimum."""
        for index, memory in enumerate(memories):
            is_optional = index > 0 and not are_required
            if is_optional and self._is_solved():
                break
            available = max(self._deadline.remaining_seconds, 0.0)
            if is_optional and memory in INTERMEDIATE_MEMORIES:
                available = min(available, _INTERMEDIATE_MEMORY_SHARE * self._deadline.timeout)
                available = 0.0 if self.skipped else available
            if is_optional and not available:
                self.skipped.append(memory if isinstance(memory, str) else "own")
                continue
            self._report_progress(f"trying {memory if isinstance(memory, str) else 'a memory'}")
            try:
                if is_auto_memory(memory) and isinstance(model := self.experiment.model, Model):
                    get_auto_memory(model, self._deadline.raise_if_expired)
                name = self.experiment.add_memory(memory)
            except TimeoutError:
                self.skipped.append(memory)
                continue
            except InputError as error:  # too large, or not applicable to this model
                if not is_optional:
                    raise
                self.notes.append(f"{memory} was skipped: {error}.")
                continue
            seed_counts = self._request(name, COMPARED_CRITICS, _SURVEY_SEED_COUNT)
            if self.experiment.estimate_seconds(seed_counts) > available:
                seed_counts = dict.fromkeys(seed_counts, 1)
            if is_optional and self.experiment.estimate_seconds(seed_counts) > available:
                self.skipped.append(name)
            elif name not in self.memories:
                self.memories.append(name)
                self.experiment.run(seed_counts)
                self._search_memory_optimum(name)

    def add_seeds(self, max_count: int) -> None:
        """Add seeds to the unsettled comparisons in rounds, up to `max_count` each."""
        while self._deadline.remaining_seconds > 0:
            unsettled = [
                memory
                for memory in self.assess_memories()
                if memory.verdict == "inconclusive" and memory.seed_count < max_count
            ]
            # With too little time for all, the first and the last memory matter most.
            unsettled[1:] = reversed(unsettled[1:])
            seed_counts: dict[Variant, int] = {}
            for memory in unsettled:
                target = min(max(MIN_SEED_COUNT, memory.seed_count * 3 // 2), max_count)
                for count in range(target, memory.seed_count, -1):
                    added = {Variant(memory.memory, critic): count for critic in COMPARED_CRITICS}
                    if self._has_time_for(seed_counts | added):
                        seed_counts |= added
                        break
            if not seed_counts:
                return
            names = ", ".join(dict.fromkeys(variant.memory for variant in seed_counts))
            self._report_progress(f"adding seeds to {names}")
            self.experiment.run(seed_counts)

    def try_distillation(self) -> None:
        """Imitate an expert that sees the state, with the best memory."""
        if (memory := self._find_best_memory()) is not None:
            self._try_variants([Variant(memory, DISTILLATION)])

    def try_other_critics(self) -> None:
        """Run the other critics that see the state, with the memory that gains most."""
        helped = self._find_largest_gain()
        memory = self._find_best_memory() if helped is None else helped.memory
        if memory is None:
            return
        critics = [] if helped is None else ["state"]
        if get_product_mdp(self.experiment, memory) is not None:
            critics.append(BELIEF_WEIGHTED)
        self._try_variants([Variant(memory, critic) for critic in critics])

    def _find_best_memory(self) -> str | None:
        """Return the last memory whose best mean return ties with the highest."""
        returns = {
            memory.memory: max(critic.final_return for critic in memory.critics.values())
            for memory in self.assess_memories()
            if memory.critics
        }
        required_return = max(returns.values(), default=0.0) - self.assess().gain_threshold
        return next((name for name in reversed(returns) if returns[name] >= required_return), None)

    def _try_variants(self, variants: list[Variant]) -> None:
        self._report_progress("trying other uses of the state")
        seed_counts: dict[Variant, int] = {}
        for variant in variants:
            added = self._request(variant.memory, [variant.critic], _ALTERNATIVE_SEED_COUNT)
            try:
                if not self._has_time_for(seed_counts | added):
                    added = dict.fromkeys(added, 1)
            except InputError as error:  # it does not apply to this memory
                self.notes.append(f"{variant.critic} was skipped: {error}.")
                continue
            if self._has_time_for(seed_counts | added):
                seed_counts |= added
            else:
                self.skipped.append(variant.critic)
        self.experiment.run(seed_counts)

    def select_variables(self) -> None:
        """Find the fewest state variables that keep the largest settled gain."""
        memory, model = self._find_largest_gain(), self.experiment.model
        names = list(model.state_variables if isinstance(model, Model) else model.state.names)
        if memory is None or memory.gain is None or len(names) < 2:
            return
        self._report_progress(f"selecting state variables with {memory.memory}")
        # The limits are noise-free, but tell nothing about a gain that comes from sampling.
        uses_limits = (memory.predicted_gain or 0.0) > memory.gain / 2
        seed_count = 1 if uses_limits else min(_ALTERNATIVE_SEED_COUNT, self._max_seed_count)

        def create_variant(critic: str, subset: Subset = ()) -> Variant:
            return Variant(memory.memory, critic, "+".join(subset) or None, uses_limits)

        get_returns = self.experiment.get_final_returns
        best, baseline = (get_returns(create_variant(name)).mean() for name in COMPARED_CRITICS)
        required_return = baseline + _KEPT_GAIN_FRACTION * (best - baseline)

        def test_subsets(subsets: list[Subset]) -> list[bool | None]:
            variants = [create_variant("informed", subset) for subset in subsets]
            self._run_if_time_allows(dict.fromkeys(variants, seed_count))
            return [
                bool(returns.mean() >= required_return) if len(returns) >= seed_count else None
                for returns in map(get_returns, variants)
            ]

        subset, is_finished = find_smallest_subset(names, test_subsets)
        if subset is None:
            self.notes.append(
                "No set of state variables keeps the gain: the critic needs the state itself."
                if is_finished
                else "The time ran out before the critic's state variables were selected."
            )
            return
        self.variables = VariableSelection(memory.memory, list(subset), names, is_finished)
        if len(subset) < len(names):
            self._run_if_time_allows(
                self._request(
                    memory.memory, ["informed"], _ALTERNATIVE_SEED_COUNT, self.information
                )
            )

    def _request(
        self, memory: str, critics: Sequence[str], seed_count: int, information: str | None = None
    ) -> dict[Variant, int]:
        """Return the sampled runs of `critics`, and their limits if the model has them."""
        variants = [Variant(memory, critic, information) for critic in critics]
        seed_counts = dict.fromkeys(variants, min(seed_count, self._max_seed_count))
        if (mdp := get_product_mdp(self.experiment, memory)) is not None:
            # A controller starts from a random policy, so its limit depends on the seed.
            limit_count = min(seed_count, self._max_seed_count) if mdp.memory.node_count > 1 else 1
            seed_counts |= {variant.limit: limit_count for variant in variants}
        return seed_counts

    def _has_time_for(self, seed_counts: SeedCounts) -> bool:
        return self.experiment.estimate_seconds(seed_counts) <= self._deadline.remaining_seconds

    def _run_if_time_allows(self, seed_counts: SeedCounts) -> None:
        if self._has_time_for(seed_counts):
            self.experiment.run(seed_counts)

    def _find_largest_gain(self) -> MemoryDiagnosis | None:
        helped = [memory for memory in self.assess_memories() if memory.verdict == "helps"]
        return max(helped, key=lambda memory: memory.gain or 0.0, default=None)

    def _is_solved(self) -> bool:
        """Whether both critics come near the optimum with one memory, so that more is needless."""
        if self.references.solver_return is None or not self.experiment.list_variants():
            return False
        assessment = self.assess()
        required_return = assessment.best_known_return - assessment.tolerance
        return any(
            all(
                name in memory.critics and memory.critics[name].final_return >= required_return
                for name in COMPARED_CRITICS
            )
            for memory in self.assess_memories()
        )

    def _search_memory_optimum(self, memory: str) -> None:
        if (mdp := get_product_mdp(self.experiment, memory)) is None:
            return
        deadline, returns = self._deadline, self.references.memory_returns
        end_seconds = deadline.elapsed_seconds + _ASCENT_SHARE * deadline.timeout
        end_seconds, step_seconds = min(end_seconds, deadline.timeout), 0.0
        for start in self._list_ascent_starts(mdp, memory):
            if (start_seconds := deadline.elapsed_seconds) >= end_seconds:
                return
            if not step_seconds:  # an ascent cannot be interrupted, so one step is timed first
                find_best_policy(mdp, [start], 1)
                step_seconds = max(deadline.elapsed_seconds - start_seconds, 1e-6) / 2
            step_count = min(_ASCENT_STEP_COUNT, int((end_seconds - start_seconds) / step_seconds))
            found = find_best_policy(mdp, [start], step_count).expected_return
            returns[memory] = max(found, returns.get(memory, found))

    def _list_ascent_starts(self, mdp: ProductMdp, memory: str) -> list[np.ndarray]:
        """Return the policies that both critics learned, and then random policies."""
        variants = [Variant(memory, critic) for critic in COMPARED_CRITICS]
        starts = [
            self.experiment.get_configuration(variant)["policy"][0]
            for variant in variants
            if self.experiment.count_seeds(variant)
        ]
        rng, concentration = np.random.default_rng(0), np.full(mdp.action_count, 0.3)
        shape = _RANDOM_START_COUNT, mdp.agent_state_count
        return [*starts, *rng.dirichlet(concentration, shape)]
