"""What `diagnose_model` returns. Returns and losses are in the model's reward units."""

from dataclasses import dataclass, field

from fastac.diagnosis.sequential import Interval, Verdict
from fastac.exact.bias_summary import BiasLocation
from fastac.results.sweep import Results

NEAR_OPTIMUM_THRESHOLDS = 5  # a return within this many gain thresholds of another is near it


@dataclass(frozen=True)
class CriticDiagnosis:
    """One critic, or distillation, with one memory. The losses are None for a simulator.

    Attributes:
        config: The number of its configuration in the results.
        seed_count: The number of finished runs.
        final_return: Their mean final return.
        limit_return: The final return of the same run with infinitely many samples.
        critic_loss: The memory's `best_return` less `limit_return`.
        local_optimum_loss: The part of `critic_loss` that the unbiased, asymmetric critic has too.
        bias_loss: The rest of `critic_loss`.
        sampling_loss: `limit_return` less `final_return`. It is negative if noise helps.
        limited_by: The largest loss: `memory`, `bias`, `local_optimum` or `sampling`. None if no
            loss exceeds the gain threshold.
    """

    config: int
    seed_count: int
    final_return: float
    limit_return: float | None = None
    critic_loss: float | None = None
    local_optimum_loss: float | None = None
    bias_loss: float | None = None
    sampling_loss: float | None = None
    limited_by: str | None = None


@dataclass(frozen=True)
class MemoryDiagnosis:
    """The comparison of the asymmetric and the symmetric critic with one memory.

    Attributes:
        memory: The memory's name.
        agent_state_count: Its size. None for a simulator.
        iterations: The length of each run.
        seed_count: The number of seeds that both critics finished.
        gain: The mean of the asymmetric critic's final return less the symmetric critic's.
        gain_interval: Its anytime-valid 95% interval. None with fewer than 8 seeds.
        verdict: Where that interval lies relative to the gain threshold.
        predicted_gain: The gain with infinitely many samples.
        speedup: If the final returns tie, the geometric mean of the symmetric critic's iterations
            to come near them, divided by the asymmetric critic's.
        speedup_interval: Its anytime-valid 95% interval.
        best_return: The best return found with this memory, by exact gradients or by any run.
        memory_loss: The best known return less `best_return`.
        critics: The critics that finished a run, by name, and `distill` for distillation.
        bias: The agent states that mislead the symmetric critic, if its bias costs return.
    """

    memory: str
    agent_state_count: int | None
    iterations: int
    seed_count: int
    gain: float | None
    gain_interval: Interval | None
    verdict: Verdict
    predicted_gain: float | None
    speedup: float | None
    speedup_interval: Interval | None
    best_return: float | None
    memory_loss: float | None
    critics: dict[str, CriticDiagnosis]
    bias: BiasLocation | None = None


@dataclass(frozen=True)
class VariableSelection:
    """State variables that give an informed critic at least 90% of the asymmetric critic's gain.

    Attributes:
        memory: The memory with which they were selected.
        names: The variables.
        available_names: All of the model's state variables.
        is_smallest: Whether the search finished. Otherwise a smaller set may suffice.
    """

    memory: str
    names: list[str]
    available_names: list[str]
    is_smallest: bool


@dataclass(frozen=True, eq=False)
class Findings:
    """Whether a privileged critic helps on one model. `print` shows the answer and its tables.

    Attributes:
        model: The model's name.
        best_known_return: The highest return that the solver or any run reached.
        upper_bound: The solver's bound on the optimal return. None for a simulator.
        trivial_return: The better of the uniform policy and the best constant action. For a
            simulator, the uniform policy.
        gain_threshold: The smallest gain that counts.
        memories: The memories that were tried.
        smallest_sufficient_memory: The smallest of them that comes near `best_known_return`.
        state_variables: The variables that the critic needs, if the state helps.
        imitation_fails: Whether distilling a state expert ends clearly below the best critic with
            the same memory. None if it was not tried.
        recommendation: The `fastac run` command that gives the best policy found.
        notes: What was skipped, shortened or failed.
        seconds: The time taken, without compilation.
        results: All runs. None if none started.
    """

    model: str
    best_known_return: float
    upper_bound: float | None
    trivial_return: float
    gain_threshold: float
    memories: list[MemoryDiagnosis]
    smallest_sufficient_memory: str | None
    state_variables: VariableSelection | None
    imitation_fails: bool | None
    recommendation: str | None
    notes: list[str]
    seconds: float
    results: Results | None = field(repr=False)

    @property
    def has_runs(self) -> bool:
        """Whether any sampled run finished. If not, a simulator's returns are NaN."""
        return any(memory.critics for memory in self.memories)
