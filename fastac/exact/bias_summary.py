"""Where the symmetric critic's bias arises, as plain data and as a sentence. It needs no numba."""

from collections.abc import Callable
from dataclasses import dataclass

from fastac.exact.result_types import Confusion, Misranking

_DOMINANT_SHARE = 0.8


@dataclass(frozen=True)
class BiasLocation:
    """What hides a better policy from the symmetric critic.

    Attributes:
        stalled_return: The return of the policy at which learning stalls.
        better_return: The better policy's return.
        mixture_fraction: The better policy's weight in the mixture that was analyzed.
        slope: The derivative of the return with respect to that weight.
        perceived_slope: The same derivative according to the symmetric critic's fixed point.
        confusions: The agent states with the largest shares of the difference between the two.
        misrankings: The agent states in which the critic prefers a worse action.
    """

    stalled_return: float
    better_return: float
    mixture_fraction: float
    slope: float
    perceived_slope: float
    confusions: list[Confusion]
    misrankings: list[Misranking]

    def describe(self, format_value: Callable[[float], str] = "{:z.4g}".format) -> str:
        """Return the main cause and its effect, as a sentence that begins in lower case."""
        return describe_aliasing(self.confusions, self.misrankings, format_value)


def describe_aliasing(
    confusions: list[Confusion], misrankings: list[Misranking], format_value: Callable[[float], str]
) -> str:
    """Return the first confusion and misranking, as a sentence that begins in lower case."""
    confusion = confusions[0]
    verb = "misled" if confusion.share >= _DOMINANT_SHARE else "misled most"
    text = f"the symmetric critic is {verb} by the agent state '{confusion.agent_state}'"
    if len(confusion.states) > 1:
        best, worst = confusion.states[0], confusion.states[-1]
        text += (
            f", which confuses the states '{best.state}' (value {format_value(best.value)}) "
            f"and '{worst.state}' ({format_value(worst.value)})"
        )
    if misrankings:
        error = misrankings[0]
        text += (
            f". So in '{error.agent_state}' it prefers the action '{error.preferred}' to "
            f"'{error.best}'"
        )
    return f"{text}."
