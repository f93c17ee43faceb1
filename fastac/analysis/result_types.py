"""The results of `analyze`: dataclasses in the model's reward units."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from fastac.exact.bias_summary import BiasLocation, describe_aliasing
from fastac.exact.result_types import ActorBound, AliasingDiagnosis, CriticBound, Estimate


def _declare_array_field() -> Any:
    """Declare a field that grows with the model, and is omitted from brief JSON."""
    return field(repr=False)


@dataclass(frozen=True, eq=False)
class CriticAnalysis:
    """The TD fixed point of one critic, with its features and radius.

    Attributes:
        features: The number of features that are not identically zero.
        radius: The bound on the norm of the weights, on scaled rewards.
        bias: The distance of the fixed point from the critic's true Q-function.
        approximation_error: The same distance for the best weights within the radius.
        advantage_error: The distance of the actor's advantage from the true A(z, a).
        eps_grad: Theorem 2's term at a concentrability of 1, or None if it does not apply.
        fixed_point: The values [input, action].
        hidden: The state or information of each input, or None if the critic has neither.
        agent_state: The agent state of each input, or None if the critic ignores it.
    """

    features: int
    radius: float
    bias: float
    approximation_error: float
    advantage_error: float
    eps_grad: float | None
    fixed_point: np.ndarray = _declare_array_field()
    hidden: np.ndarray | None = _declare_array_field()
    agent_state: np.ndarray | None = _declare_array_field()


@dataclass(frozen=True, eq=False)
class Analysis:
    """The exact analysis of one policy on one model and memory.

    Attributes:
        model: The model's name.
        memory: The memory's name.
        information: The informed critic's information, or None.
        features: The name of the critics' features.
        policy_features: The name of the policy's features.
        policy_source: A description of the policy's origin.
        discount: The discount factor.
        first_observation: Whether an observation precedes the first action.
        radius: The given radius, or None if each critic has its default.
        bootstrap: The number of steps in a TD target.
        td_steps: The number of TD updates at which `bounds` is evaluated.
        pairs: The number of reachable pairs (s, z).
        agent_states: The number of agent states.
        expected_return: The policy's expected discounted return.
        value_range: (highest reward - lowest reward) / (1 - discount).
        rounding: An estimate of the rounding error in values and their differences.
        aliasing_gap: ‖Q - Q̃‖, for one-hot features and an infinite radius.
        eps_alias: Lemma 1's bound on `aliasing_gap`.
        alias: The method and numerical error of `eps_alias`.
        critics: The fixed point and errors of each critic, by name.
        bounds: Theorem 1 for the asymmetric and symmetric critics, by name.
        diagnosis: The agent states that cause the gap, and those that it misranks.
        learning_bias: If the policy has no misranking: the bias that stalls the symmetric critic
            in a short run without sampling, if any does. Large models are not checked.
        policy: The probabilities [agent state, action].
        state: The state of each pair.
        agent_state: The agent state of each pair.
        visitation: The discounted visitation of each pair.
        asymmetric_q: Q[pair, action].
        symmetric_q: Q[agent state, action].
        symmetric_fixed_point: The symmetric critic's fixed point [agent state, action].
        state_names: The label of each state.
        agent_state_names: The label of each agent state.
        action_names: The label of each action.
    """

    model: str
    memory: str
    information: str | None
    features: str
    policy_features: str
    policy_source: str
    discount: float
    first_observation: bool
    radius: float | None
    bootstrap: int
    td_steps: int
    pairs: int
    agent_states: int
    expected_return: float
    value_range: float
    rounding: float
    aliasing_gap: float
    eps_alias: float
    alias: Estimate
    critics: dict[str, CriticAnalysis]
    bounds: dict[str, CriticBound]
    diagnosis: AliasingDiagnosis
    learning_bias: BiasLocation | None
    policy: np.ndarray = _declare_array_field()
    state: np.ndarray = _declare_array_field()
    agent_state: np.ndarray = _declare_array_field()
    visitation: np.ndarray = _declare_array_field()
    asymmetric_q: np.ndarray = _declare_array_field()
    symmetric_q: np.ndarray = _declare_array_field()
    symmetric_fixed_point: np.ndarray = _declare_array_field()
    state_names: list[str] = _declare_array_field()
    agent_state_names: list[str] = _declare_array_field()
    action_names: list[str] = _declare_array_field()

    @property
    def conclusion(self) -> str:
        """Whether the symmetric critic's bias matters at or near this policy, in sentences."""

        def format_value(value: float) -> str:
            return f"{value if abs(value) > self.rounding else 0:.4g}"

        diagnosis, bias = self.diagnosis, self.learning_bias
        if diagnosis.confusions and diagnosis.misrankings:
            cause = describe_aliasing(diagnosis.confusions, diagnosis.misrankings, format_value)
            return f"Under {self.policy_source}, {cause}"
        if bias is not None:
            is_zero = abs(bias.stalled_return) < 1e-4 * abs(bias.better_return)
            return (
                "Learning with the symmetric critic stalls at a return of "
                f"{format_value(0 if is_zero else bias.stalled_return)}, while the asymmetric "
                f"critic reaches {format_value(bias.better_return)}. This does not show under "
                f"{self.policy_source}, but between those two policies, "
                f"{bias.describe(format_value)}"
            )
        finding = "biased, but still prefers a best action" if diagnosis.confusions else "unbiased"
        return (
            f"Under {self.policy_source}, the symmetric critic is {finding}. It may be misled "
            "under other policies that learning passes through."
        )

    def __repr__(self) -> str:
        return (
            f"<Analysis {self.model}, memory {self.memory}: return {self.expected_return:.6g}, "
            f"aliasing gap {self.aliasing_gap:.4g}>"
        )


@dataclass(frozen=True, eq=False)
class RunAnalysis:
    """Theorem 2 evaluated for one finished run.

    Attributes:
        model: The model's name.
        config: The configuration's number.
        seed: The run's seed.
        memory: The memory's name.
        critic: The critic's name.
        iterations: The number of iterations in the run.
        final_return: The return of the run's last policy.
        best_return: The return of `best_policy`.
        best_source: A description of the origin of `best_policy`.
        reward_range: The largest possible value of the theorem's left side.
        policies: The number of analyzed policies.
        last_iteration: The iteration of the last analyzed policy.
        partial: Whether the maxima and means omit some of the run's policies.
        reproduced: Whether the replay matched the stored records bit for bit.
        outside_assumptions: The assumptions of the theorem that the run violates.
        bound: The theorem's terms.
        analysed_iterations: The iteration of each analyzed policy.
        best_policy: The policy [agent state, action] used as π*. It is not proven optimal.
    """

    model: str
    config: int
    seed: int
    memory: str
    critic: str
    iterations: int
    final_return: float
    best_return: float
    best_source: str
    reward_range: float
    policies: int
    last_iteration: int
    partial: bool
    reproduced: bool
    outside_assumptions: list[str]
    bound: ActorBound
    analysed_iterations: np.ndarray = _declare_array_field()
    best_policy: np.ndarray = _declare_array_field()

    def __repr__(self) -> str:
        return (
            f"<RunAnalysis {self.model}, configuration {self.config}, seed {self.seed}: "
            f"left side {self.bound.left_side:.4g}, bound {self.bound.total:.4g}>"
        )


def convert_to_plain(value: Any, tables: bool = False) -> Any:
    """Convert dataclasses to dicts, recursively. `tables` includes the large array fields."""
    if is_dataclass(value):
        names = [item.name for item in fields(value) if tables or item.repr]
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, dict):
        return {name: convert_to_plain(item, tables) for name, item in value.items()}
    if isinstance(value, list):
        return [convert_to_plain(item, tables) for item in value]
    return value
