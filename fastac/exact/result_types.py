"""The terms of the bounds and the aliasing diagnosis, as dataclasses that need no numba."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot


@dataclass(frozen=True)
class Estimate:
    """A value with its numerical error.

    Attributes:
        value: The estimate.
        method: "exact" or "monte-carlo".
        standard_error: The sampling error of a Monte Carlo estimate.
        tail: A bound on the error from truncation and from merging beliefs.
        samples: The number of Monte Carlo samples.
    """

    value: float
    method: str = "exact"
    standard_error: float = 0.0
    tail: float = 0.0
    samples: int = 0

    def scale(self, factor: float) -> Estimate:
        """Return this estimate multiplied by `factor`."""
        return replace(
            self,
            value=float(self.value * factor),
            standard_error=float(self.standard_error * factor),
            tail=float(self.tail * factor),
        )

    @staticmethod
    def mean(estimates: Sequence[Estimate]) -> Estimate:
        """Return the mean of independent estimates."""
        samples = sum(estimate.samples for estimate in estimates)
        return Estimate(
            sum(estimate.value for estimate in estimates),
            "monte-carlo" if samples else "exact",
            hypot(*(estimate.standard_error for estimate in estimates)),
            sum(estimate.tail for estimate in estimates),
            samples,
        ).scale(1 / len(estimates))


@dataclass(frozen=True)
class CriticBound:
    """The terms of Theorem 1 for one critic, in the model's reward units.

    Attributes:
        eps_td: The sampling error of TD.
        eps_app: The approximation error of the features within the radius.
        eps_shift: The error from the distribution shift over the bootstrap steps.
        eps_alias: The aliasing error, which is 0 for the asymmetric critic.
        total: The sum of the four terms, which bounds the critic's root mean square error.
        vacuous: Whether `total` exceeds the range of possible values.
        radius: The bound B on the norm of the weights, on scaled rewards.
    """

    eps_td: float
    eps_app: float
    eps_shift: float
    eps_alias: float
    total: float
    vacuous: bool
    radius: float


@dataclass(frozen=True)
class ActorBound:
    """The terms of Theorem 2 for one run, in the model's reward units.

    Attributes:
        left_side: The bounded quantity, (1 - γ) min over t of J(π*) - J(π_t).
        concentrability: The largest ratio of the visitations of π* and any π_t.
        eps_nac: The error from a finite number of iterations.
        eps_actor: The sampling error of the natural gradient.
        eps_grad: The approximation error of the natural gradient.
        eps_inf: The inference error, which is 0 for the asymmetric critic.
        eps_critic: The critic's error, averaged over the policies.
        total: The sum of the five terms.
        vacuous: Whether `total` exceeds the reward range, which `left_side` cannot.
        inference: The method and numerical error of `eps_inf`.
        alias: The method and numerical error of the mean ε_alias within `eps_critic`.
    """

    left_side: float
    concentrability: float
    eps_nac: float
    eps_actor: float
    eps_grad: float
    eps_inf: float
    eps_critic: float
    total: float
    vacuous: bool
    inference: Estimate
    alias: Estimate


@dataclass(frozen=True)
class HiddenState:
    """One of the states that share an agent state.

    Attributes:
        state: The state's name.
        belief: Its probability b̂(s|z).
        value: V(s, z).
    """

    state: str
    belief: float
    value: float


@dataclass(frozen=True)
class Confusion:
    """An agent state whose hidden states differ in value, which biases targets that end in it.

    Attributes:
        agent_state: The agent state's label.
        visitation: Its discounted visitation d(z).
        share: Its fraction of the squared aliasing gap. The shares of all agent states sum to 1.
        states: The states that contribute most to the variance of values, highest value first.
        other_states: The number of visited states that `states` omits.
    """

    agent_state: str
    visitation: float
    share: float
    states: list[HiddenState]
    other_states: int


@dataclass(frozen=True)
class Misranking:
    """An agent state in which the symmetric fixed point prefers a suboptimal action.

    Attributes:
        agent_state: The agent state's label.
        visitation: Its discounted visitation d(z).
        preferred: The action with the highest value under the fixed point.
        best: The action with the highest true value.
        loss: Q(z, best) - Q(z, preferred).
    """

    agent_state: str
    visitation: float
    preferred: str
    best: str
    loss: float


@dataclass(frozen=True)
class AliasingDiagnosis:
    """The causes and effects of the aliasing gap.

    Attributes:
        confusions: The ten agent states with the largest shares of the gap.
        misrankings: The ten misranked agent states with the largest visitation times loss.
        misranked_agent_states: The number of all misranked agent states.
        misranked_visitation: Their total visitation.
    """

    confusions: list[Confusion]
    misrankings: list[Misranking]
    misranked_agent_states: int
    misranked_visitation: float
