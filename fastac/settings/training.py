"""The one declaration of every setting.

Command-line options, TOML keys, Python keywords, HDF5 attributes and the manual's table all come
from these fields. Nothing here imports NumPy, so that `--help` stays fast.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fastac.errors import InputError, format_option
from fastac.settings.fields import SettingsBase, declare_setting
from fastac.settings.parsers import (
    create_choice_parser,
    create_integer_parser,
    create_number_parser,
    parse_boolean,
    parse_custom_or_named,
    parse_fraction,
    parse_non_negative,
    parse_positive,
    parse_text,
    parse_variable_names,
)

MEMORIES = (
    "auto",
    "none",
    "window:k",
    "history:k",
    "state",
    "belief:n",
    "controller:n",
    "change",
    "gru:n",
    "own",
)
DEFAULT_MEMORY = "window:1"
CRITICS = ("asymmetric", "symmetric", "state", "informed", "belief-weighted")
NO_CRITIC = "none"  # the resolved critic of distillation
FEATURES = (
    "tabular",
    "additive",
    "hashed:n",
    "tiles:n",
    "fourier:n",
    "linear",
    "factored",
    "mlp:64x64",
    "own",
)
SAMPLERS = ("auto", "exact", "rollout", "markov", "expected")
ALGORITHMS = ("auto", "nac", "ppo", "distill")
# The learning methods: an algorithm with its kind of approximator, as messages name them.
LINEAR_NAC, NETWORK_NAC, PPO = "nac on linear features", "nac on networks", "ppo"
LINEAR_DISTILL, NETWORK_DISTILL = "distill on linear features", "distill on networks"
NETWORK_METHODS = (PPO, NETWORK_NAC, NETWORK_DISTILL)
_NETWORK_ACTOR_CRITICS = (PPO, NETWORK_NAC)
_ACTOR_CRITICS = (LINEAR_NAC, *_NETWORK_ACTOR_CRITICS)
MAX_UPDATE_COUNT = 10**15
# The values that results stored without these settings were computed with.
IMPLIED_VALUES = {"visitation_exponent": 1.0, "final_episodes": 0}


@dataclass(frozen=True)
class Settings(SettingsBase):
    """One configuration. With the model and the seed, it fixes a run's numbers."""

    memory: Any = declare_setting(
        None,
        parse_custom_or_named(create_choice_parser(*MEMORIES)),
        "MEMORY",
        f"What the policy remembers: {', '.join(MEMORIES)}, or a file with an update table. "
        f"Default: {DEFAULT_MEMORY}, or a simulator's own.",
    )
    critic: str = declare_setting(
        "asymmetric",
        create_choice_parser(*CRITICS, NO_CRITIC),
        "CRITIC",
        "The critic's input besides the action: asymmetric (state and agent state), symmetric "
        "(agent state), state (state) or informed (--information and agent state). belief-weighted "
        "is asymmetric, but the actor receives its average over the states of each agent state. "
        "Distillation has the critic none.",
        used_by=_ACTOR_CRITICS,
    )
    information: Any = declare_setting(
        None,
        parse_custom_or_named(parse_variable_names),
        "NAMES|FILE",
        "The informed critic's information about the state: state variables joined by +, or a file "
        "with a label per state or a noisy channel. Other critics ignore it.",
        used_by=_ACTOR_CRITICS,
    )
    features: Any = declare_setting(
        None,
        parse_custom_or_named(create_choice_parser(*FEATURES)),
        "FEATURES",
        f"Features of both the critic and the policy: {', '.join(FEATURES)}, or a file. "
        "Default: tabular, or what suits a simulator.",
    )
    critic_features: Any = declare_setting(
        None,
        parse_custom_or_named(create_choice_parser(*FEATURES)),
        "FEATURES",
        "Replaces --features for the critic.",
        used_by=_ACTOR_CRITICS,
    )
    policy_features: Any = declare_setting(
        None,
        parse_custom_or_named(create_choice_parser(*FEATURES)),
        "FEATURES",
        "Replaces --features for the policy.",
    )
    preset: str = declare_setting(
        "practical",
        create_choice_parser("practical", "paper"),
        "PRESET",
        "practical learns without tuning; paper is exactly the theorems' setting.",
        used_by=(LINEAR_NAC,),
    )
    sampler: str = declare_setting(
        "auto",
        create_choice_parser(*SAMPLERS),
        "SAMPLER",
        "How the visitation is sampled: exact, rollout, auto (the cheaper of those two), markov "
        "(consecutive samples) or expected (no sampling: the infinite-sample limit). For a "
        "simulator, auto is markov, or rollout under --preset paper.",
        used_by=(LINEAR_NAC, LINEAR_DISTILL),
    )
    visitation_exponent: float | None = declare_setting(
        None,
        create_number_parser("a number above 0 and at most 1", lambda x: 0 < x <= 1),
        "P",
        "The exact sampler draws each input of a tabular critic or policy in proportion to its "
        "visitation raised to P, so rare ones more often if P < 1. Default: 0.5 under the "
        "practical preset with a discount of 0.999 or more, and otherwise 1.",
        used_by=(LINEAR_NAC,),
    )
    iterations: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**10),
        "T",
        "Policy steps. Default: 1000, 100 for distill on linear features, or a simulator's own.",
    )
    td_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, MAX_UPDATE_COUNT),
        "K",
        "Critic updates in each iteration. Default: grows with the model.",
        used_by=(LINEAR_NAC,),
    )
    npg_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, MAX_UPDATE_COUNT),
        "N",
        "Natural-gradient updates in each iteration. Default: grows with the model.",
        used_by=(LINEAR_NAC,),
    )
    bootstrap: int = declare_setting(
        1,
        create_integer_parser(1, 10**4),
        "M",
        "Steps that a TD target follows before it bootstraps.",
        used_by=(LINEAR_NAC,),
    )
    radius: float | None = declare_setting(
        None,
        parse_positive,
        "B",
        "Radius of the balls that the critic and the gradient are projected on, on scaled "
        "rewards. Default: sqrt(critic features) / (1 - discount).",
        used_by=(LINEAR_NAC,),
    )
    td_rate: float | None = declare_setting(
        None,
        parse_positive,
        "ALPHA",
        "The critic's step size. Default: the preset's.",
        used_by=(LINEAR_NAC,),
    )
    npg_rate: float | None = declare_setting(
        None,
        parse_positive,
        "ZETA",
        "The natural gradient's step size. Default: the preset's.",
        used_by=(LINEAR_NAC,),
    )
    policy_rate: float | None = declare_setting(
        None,
        parse_positive,
        "ETA",
        "The policy's step size. Default: the preset's, or 1 for a network.",
        used_by=(LINEAR_NAC, NETWORK_NAC),
    )
    entropy: float = declare_setting(
        0.0,
        parse_non_negative,
        "TAU",
        "Reward, in the model's units, for each nat of the policy's entropy at each step. "
        "Recorded returns exclude it.",
        used_by=(LINEAR_NAC,),
    )
    rewards: str = declare_setting(
        "expected",
        create_choice_parser("expected", "sampled"),
        "REWARDS",
        "expected gives the critic the mean reward of a state and action; sampled gives it the "
        "reward of the next state and observation that were drawn.",
        used_by=(*_ACTOR_CRITICS, NETWORK_DISTILL),
    )
    initial_policy: Any = declare_setting(
        None,
        parse_custom_or_named(parse_text),
        "FILE",
        "Start from the policy in a results file (FILE, or FILE:CONFIG) or an exported one. "
        "Default: uniform, or random for a controller.",
    )
    discount: float | None = declare_setting(
        None,
        create_number_parser("a number from 0 up to, but not including, 1", lambda x: 0 <= x < 1),
        "GAMMA",
        "Replaces the model's discount.",
    )
    first_observation: bool | None = declare_setting(
        None,
        parse_boolean,
        "BOOLEAN",
        "Whether the start state is observed before the first action. Default: the model's own; "
        "a .pomdp file has no first observation.",
    )
    eval_every: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**10),
        "COUNT",
        "Iterations between evaluations of the policy's return. Default: as often as costs "
        "under a tenth of the run.",
    )
    eval_episodes: int | None = declare_setting(
        None,
        create_integer_parser(2, 10**8),
        "COUNT",
        "Episodes in each estimate of a simulator's return. Default: 500, or 20 for an "
        "environment, or 128 for a network on another model. Linear features on a finite model "
        "ignore it: their returns are exact.",
    )
    final_episodes: int | None = declare_setting(
        None,
        create_integer_parser(0, 10**8),
        "COUNT",
        "Episodes in the estimate of the final policy's return, if more than --eval-episodes. 0 "
        "also omits the separate episodes that select the best policy. Default: --eval-episodes "
        "if that is given, else 10,000, or 100 to 1,000 for an environment.",
    )
    snapshot_every: int = declare_setting(
        0,
        create_integer_parser(0, 10**10),
        "COUNT",
        "Iterations between stored copies of the policy; 0 for none.",
    )
    algorithm: str = declare_setting(
        "auto",
        create_choice_parser(*ALGORITHMS),
        "ALGORITHM",
        "nac (natural actor-critic), ppo (networks only), distill (imitate an expert that observes "
        "the state) or auto: nac for linear features, and ppo for networks.",
    )
    expert: Any = declare_setting(
        None,
        parse_custom_or_named(parse_text),
        "FILE",
        "distill: the expert, as results (FILE, or FILE:CONFIG) or an exported policy that acts on "
        "the state, or an array [state, action]. Default: the optimal policy of a finite model's "
        "MDP, or PPO on a simulator's state.",
        used_by=(LINEAR_DISTILL, NETWORK_DISTILL),
    )
    expert_queries: int | None = declare_setting(
        None,
        create_integer_parser(1, MAX_UPDATE_COUNT),
        "COUNT",
        "distill on linear features: states that the expert labels in each iteration. Default: the "
        "sum of the defaults of --td-steps and --npg-steps for a finite model, 10,240 for a "
        "simulator, and 2,048 for an environment.",
        used_by=(LINEAR_DISTILL,),
    )
    expert_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**10),
        "COUNT",
        "distill on a simulator without --expert: environment steps that train each seed's expert. "
        "Default: 1,024,000.",
        used_by=(LINEAR_DISTILL, NETWORK_DISTILL),
    )
    total_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**10),
        "COUNT",
        "Networks: environment steps in a run, rounded up to full iterations. Replaces "
        "--iterations. Default: 1,024,000.",
        used_by=NETWORK_METHODS,
    )
    num_envs: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**6),
        "COUNT",
        "Networks: environments that are stepped together. Default: 32.",
        used_by=NETWORK_METHODS,
    )
    rollout_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**6),
        "COUNT",
        "Networks: steps of each environment in an iteration, which is also how far gradients "
        "flow back in time. Default: 128.",
        used_by=NETWORK_METHODS,
    )
    epochs: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**3),
        "COUNT",
        "Networks: passes of Adam over each rollout. Default: 4.",
        used_by=NETWORK_METHODS,
    )
    minibatches: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**6),
        "COUNT",
        "Networks: Adam steps in each epoch. A GRU's minibatches divide the environments. "
        "Default: 4.",
        used_by=NETWORK_METHODS,
    )
    learning_rate: float | None = declare_setting(
        None,
        parse_positive,
        "RATE",
        "Networks: Adam's initial learning rate. Default: 0.2 divided by the hidden size, and at "
        "most 0.006.",
        used_by=NETWORK_METHODS,
    )
    anneal: bool | None = declare_setting(
        None,
        parse_boolean,
        "BOOLEAN",
        "Networks: whether the learning rate and the exploration terms decrease over the "
        "run, which then cannot be extended. Default: true.",
        used_by=NETWORK_METHODS,
    )
    gae_lambda: float | None = declare_setting(
        None,
        parse_fraction,
        "LAMBDA",
        "Networks: λ of the advantages. Default: 0.8.",
        used_by=_NETWORK_ACTOR_CRITICS,
    )
    critic_lambda: float | None = declare_setting(
        None,
        parse_fraction,
        "LAMBDA",
        "Networks: λ of the critic's targets. Default: --gae-lambda if it is given, else 0.95.",
        used_by=_NETWORK_ACTOR_CRITICS,
    )
    clip_range: float | None = declare_setting(
        None,
        parse_positive,
        "EPSILON",
        "How far PPO lets a probability ratio move from 1. Default: 0.2.",
        used_by=(PPO,),
    )
    cg_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**4),
        "COUNT",
        "Conjugate-gradient steps that fit a network's natural gradient. Default: 10.",
        used_by=(NETWORK_NAC,),
    )
    entropy_coefficient: float | None = declare_setting(
        None,
        parse_non_negative,
        "WEIGHT",
        "Networks: initial weight of the policy's entropy, relative to standardized advantages. "
        "Default: 0.15 log₂(actions) and at most 0.4, or 0.1 divided by the number of continuous "
        "components; an eighth of that with --no-anneal or --initial-policy.",
        used_by=_NETWORK_ACTOR_CRITICS,
    )
    entropy_floor: float | None = declare_setting(
        None,
        parse_fraction,
        "FRACTION",
        "Networks: the entropy's weight rises while a discrete policy's entropy is below this "
        "fraction of its maximum. Default: 0.6, or 0 with --entropy-coefficient, --no-anneal or "
        "--initial-policy.",
        used_by=_NETWORK_ACTOR_CRITICS,
    )
    barrier_coefficient: float | None = declare_setting(
        None,
        parse_non_negative,
        "WEIGHT",
        "PPO's weight of the mean log-probability of all discrete actions, which keeps each of "
        "them in use. Default: 0.04, or 0 with --entropy-coefficient, --no-anneal or "
        "--initial-policy.",
        used_by=(PPO,),
    )
    max_episode_steps: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**9),
        "COUNT",
        "Networks: truncates training and evaluation episodes, in addition to the model's own "
        "limit.",
        used_by=NETWORK_METHODS,
    )


def check_information(critics: Iterable[str], grid: Iterable[Settings]) -> None:
    """Raise `InputError` if `information` is given but no critic would use it."""
    if "informed" not in critics and any(point.information is not None for point in grid):
        raise InputError(
            f"{format_option('information')} is for the informed critic: "
            f"add {format_option('critic', 'informed')}"
        )
