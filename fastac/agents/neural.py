"""The networks that a configuration's settings describe, and the frames that they read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from fastac.agents.memory import resolve_memory
from fastac.agents.vector import list_visible_state_indices, parse_model_defaults, resolve_part
from fastac.errors import InputError, format_option
from fastac.features.views import build_information_channel
from fastac.memory.table import MemoryTable
from fastac.memory.vector import Memory
from fastac.models.finite import Model
from fastac.models.gym.model import GymnasiumModel
from fastac.policies.architecture import ActionHead, Architecture, build_memory_vector
from fastac.policies.loading import InitialPolicies
from fastac.product_mdp import build_product_mdp
from fastac.schema import Constant
from fastac.settings import methods
from fastac.settings.parsers import normalize_information
from fastac.settings.training import DEFAULT_MEMORY, Settings
from fastac.spaces.variables import Variables
from fastac.utils.arrays import hash_arrays
from fastac.utils.sources import CUSTOM_PREFIX, is_file_reference

MAX_PARAMETER_COUNT = 50_000_000
DEFAULT_FEATURES = "mlp:64x64"
_NO_VARIABLES = Variables((), ())
_FRAME_PARTS = ("observation", "action", "memory", "state")


@dataclass(frozen=True)
class FrameLayout:
    """The variables of one time step, in the order of their columns.

    The state comes last, so a policy's columns are the same outside training, where it is absent.
    """

    observation: Variables
    action: Variables
    memory: Variables
    state: Variables
    has_first_observation: bool

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The columns of each part."""
        ends = [0, *accumulate(len(getattr(self, part)) for part in _FRAME_PARTS)]
        return {part: slice(*ends[index : index + 2]) for index, part in enumerate(_FRAME_PARTS)}

    @cached_property
    def variables(self) -> Variables:
        parts = [getattr(self, part) for part in _FRAME_PARTS]
        names = tuple(name for part in parts for name in part.names)
        return Variables(names, tuple(kind for part in parts for kind in part.kinds))

    def list_columns(self, part: str) -> list[int]:
        return list(range(len(self.variables))[self.slices[part]])

    def is_state_read_by(self, architecture: Architecture) -> bool:
        """Return whether any of a network's inputs is a state variable."""
        columns = architecture.real_columns + architecture.category_columns
        return any(column >= self.slices["state"].start for column in columns)

    def build_architecture(
        self, columns: Sequence[int], sizes: Sequence[int], is_recurrent: bool, output_size: int
    ) -> Architecture:
        """Return a network on these columns, or raise `InputError` if it is too large."""
        counts, action = self.variables.levels.tolist(), self.slices["action"]
        category_columns = tuple(column for column in columns if counts[column])
        architecture = Architecture(
            real_columns=tuple(column for column in columns if not counts[column]),
            category_columns=category_columns,
            category_counts=tuple(counts[column] for column in category_columns),
            undefined_columns=(action.start if self.has_first_observation else 0, action.stop),
            hidden_sizes=tuple(sizes),
            is_recurrent=is_recurrent,
            output_size=output_size,
        )
        if architecture.parameter_count > MAX_PARAMETER_COUNT:
            raise InputError(
                f"a network with hidden sizes {'x'.join(map(str, sizes))} on {len(columns):,} "
                f"inputs has {architecture.parameter_count:,} parameters, and the limit is "
                f"{MAX_PARAMETER_COUNT:,}: reduce the sizes in gru:n or mlp:sizes"
            )
        return architecture


@dataclass(frozen=True, eq=False)
class NeuralAgent:
    """An actor and a critic on the frames of one model.

    Attributes:
        memory: The memory vector of a feed-forward policy, if it has one.
        memory_input_size: The number of leading columns that `memory` is updated with.
        memory_table: A finite model's tabulated memory. Its agent state replaces the observation.
        information: The informed critic's channel [state, information], for a finite model.
        initial_snapshots: The weights and input statistics of earlier policies, by seed.
    """

    frame: FrameLayout
    head: ActionHead
    actor: Architecture
    critic: Architecture
    memory: Memory | None = None
    memory_input_size: int = 0
    memory_table: MemoryTable | None = None
    information: Any = None
    initial_snapshots: dict[int, np.ndarray] = field(default_factory=dict)

    def list_constants(self) -> dict[str, Constant]:
        """Return what results store about the networks and the memory, by path."""
        texts = {
            "network/policy": (self.actor.to_json(), "The policy's architecture, as JSON"),
            "network/critic": (self.critic.to_json(), "The critic's architecture, as JSON"),
            "network/action_head": (self.head.to_json(), "The action distribution, as JSON"),
        }
        if self.memory is not None:
            texts["memory/variables"] = self.memory.variables.to_json(), "Its variables, as JSON"
            texts["memory/hash"] = self.memory.content_hash, "The hash of its code"
        return ({} if self.memory_table is None else self.memory_table.to_constants()) | {
            path: Constant(np.array([text]), "1", description)
            for path, (text, description) in texts.items()
        }


def describe_finite_state(model: Model, information: Any) -> tuple[Variables, np.ndarray]:
    """Return a finite model's state columns, and their values [state, column].

    The columns are the state's index, the information, which is drawn at each step, and then the
    model's state variables.
    """
    columns = [np.arange(model.states), np.zeros(model.states, np.int64)]
    columns += [
        np.unique(values, return_inverse=True)[1] for values in model.state_variables.values()
    ]
    counts = [int(column.max()) + 1 for column in columns]
    counts[1] = 1 if information is None else information.shape[1]
    names = ("state", "information", *model.state_variables)
    return Variables(names, tuple(counts)), np.column_stack(columns)


def build_neural_agent(model: Any, given: Settings) -> tuple[NeuralAgent, Settings, dict[str, str]]:
    """Resolve the memory, the features and the critic's inputs.

    Returns:
        The agent, the settings with those parts named, and the fingerprints of the model and of
        each part that the user supplied.

    Raises:
        InputError: A setting does not apply to this model, or a network is too large.
    """
    builder = _AgentBuilder(model, given)
    agent = builder.build()
    names: dict[str, Any] = builder.names | {
        "features": None,
        "discount": model.discount,
        "first_observation": builder.has_first_observation,
    }
    return agent, replace(given, **names), builder.fingerprints


class _AgentBuilder:
    """Collects the resolved settings in `names`, and the hashes in `fingerprints`."""

    def __init__(self, model: Any, given: Settings) -> None:
        self._model, self._given, self._is_finite = model, given, isinstance(model, Model)
        self.names: dict[str, Any] = {}
        self.fingerprints = {"model": model.content_hash}
        self.has_first_observation = bool(
            model.first_observation is not None if self._is_finite else model.first_observation
        )

    def build(self) -> NeuralAgent:
        model, given = self._model, self._given
        is_recurrent = methods.is_recurrent(given.memory)
        memory = given.memory if is_recurrent else self._resolve_memory()
        table = memory if isinstance(memory, MemoryTable) else None
        head = self._build_head(table)
        observation = model.observation
        if table is not None:
            observation = Variables(("agent_state",), (len(table.carries),))
        elif self._is_finite:
            observation = Variables(("observation",), (model.observations,))
        vector, input_size = None, 0
        if not is_recurrent and not isinstance(memory, MemoryTable):
            vector, input_size = build_memory_vector(memory, observation, head)
        state, state_indices, information = self._select_state()
        frame = FrameLayout(
            observation,
            head.variables,
            _NO_VARIABLES if vector is None else vector.entries,
            state,
            self.has_first_observation or table is not None,
        )
        columns = frame.list_columns("observation")
        if vector is not None:
            columns = frame.list_columns("memory")[: len(vector.variables)]
        if is_recurrent:
            columns += frame.list_columns("action")
            policy_sizes = critic_sizes = [int(given.memory.partition(":")[2])]
            self.names |= {"memory": given.memory, "policy_features": None, "critic_features": None}
        else:
            policy_sizes, critic_sizes = self._resolve_sizes()
        actor = frame.build_architecture(columns, policy_sizes, is_recurrent, head.output_size)
        state_columns = [frame.slices["state"].start + index for index in state_indices]
        if given.critic == "state":  # V(state) needs no recurrence: a dense layer replaces the GRU
            sizes = critic_sizes * 2 if is_recurrent else critic_sizes
            critic = frame.build_architecture(state_columns, sizes, False, 1)
        else:
            critic = frame.build_architecture(
                columns + state_columns, critic_sizes, is_recurrent, 1
            )
        agent = NeuralAgent(frame, head, actor, critic, vector, input_size, table, information)
        if given.initial_policy is not None:
            agent = replace(agent, initial_snapshots=self._load_snapshots(agent))
        return agent

    def _load_snapshots(self, agent: NeuralAgent) -> dict[int, np.ndarray]:
        """Return the initial policies, if their weights have the same meaning in `agent`."""
        initial, option = self._given.initial_policy, format_option("initial_policy")
        policies = initial.policies if isinstance(initial, InitialPolicies) else {}
        first = next(iter(policies.values()), None)
        if first is None or "network/policy" not in first.arrays:
            raise InputError(
                f"{option} is not a network: a neural agent starts only from the results or the "
                "exported policy of another one"
            )
        arrays, trained = first.arrays, first.about["settings"]
        expected = {path: constant.values for path, constant in agent.list_constants().items()}
        del expected["network/critic"]
        expected["action_names"] = np.array(self._model.action_names)
        if self._is_finite:
            expected["observation_names"] = np.array(self._model.observation_names)
        else:
            expected["declared_observation"] = np.array([self._model.observation.to_json()])
        if self.names["memory"] == trained["memory"] and "memory" not in self.fingerprints:
            expected.pop("memory/hash", None)  # a built-in's name identifies it in every release
        for path, values in expected.items():
            if not np.array_equal(np.ravel(arrays.get(path, ())), np.ravel(values)):
                options = [
                    format_option(name, trained[name])
                    for name in ("memory", "policy_features")
                    if trained[name] is not None
                ]
                raise InputError(
                    f"{option} was trained on {first.about['model']} with {' and '.join(options)}, "
                    f"and its {path} differs from this run's: use the same network, observations "
                    "and actions"
                )
        snapshots = {seed: policy.arrays["policy_weights"] for seed, policy in policies.items()}
        seeds = np.array(list(snapshots))
        self._record_fingerprint("initial_policy", initial.source, seeds, *snapshots.values())
        return snapshots

    def _resolve_memory(self) -> str | Memory | MemoryTable:
        model, given = self._model, self._given
        if not self._is_finite:
            own = parse_model_defaults(model).memory
            own = None if methods.is_recurrent(own) else own
            value = next(
                value for value in (given.memory, own, DEFAULT_MEMORY) if value is not None
            )
            return resolve_part(model, self.names, self.fingerprints, "memory", value, Memory, own)
        value = self.names["memory"] = DEFAULT_MEMORY if given.memory is None else given.memory
        if isinstance(value, str) and value.partition(":")[0] in ("none", "window", "history"):
            return value
        memory = resolve_memory(model, self._check_supplied("memory", value))
        table = build_product_mdp(model, memory).memory
        arrays = [constant.values for constant in table.to_constants().values()]
        self._record_fingerprint("memory", value, *arrays)
        return table

    def _check_supplied(self, setting: str, value: Any) -> Any:
        if isinstance(value, str) and value.startswith(CUSTOM_PREFIX):
            raise InputError(
                f"{format_option(setting)} {value} came from Python: pass it again there"
            )
        return value

    def _record_fingerprint(self, setting: str, value: Any, *arrays: Any) -> None:
        self.fingerprints[setting] = hash_arrays(*arrays)
        name = value if isinstance(value, str) else CUSTOM_PREFIX + self.fingerprints[setting][:12]
        self.names[setting] = name

    def _build_head(self, table: MemoryTable | None) -> ActionHead:
        model = self._model
        if self._is_finite:
            return ActionHead((model.actions * (1 if table is None else table.node_count),))
        if (encoder := model.component_actions) is not None:
            return ActionHead(encoder.counts, encoder.lows, encoder.highs)
        if isinstance(model, GymnasiumModel) and not model.has_masks:
            return ActionHead(model.action_encoder.counts)
        return ActionHead((model.actions,))  # a mask of joint actions need not factorize

    def _select_state(self) -> tuple[Variables, list[int], Any]:
        """Return the state's variables, the indices that the critic reads, and the channel."""
        model, critic, value = self._model, self._given.critic, self._given.information
        if not self._is_finite:
            value = model.defaults.get("information") if value is None else value
        value = value if critic == "informed" else None
        if not self._is_finite:
            indices = list_visible_state_indices(model, critic, value)
            self.names["information"] = normalize_information(value, model.state.names)
            return model.state, indices, None
        self.names["information"], channel = None, None
        if critic == "informed":
            channel = build_information_channel(model, self._check_supplied("information", value))
            self.names["information"] = normalize_information(value, model.state_variables)
            if not isinstance(value, str) or is_file_reference(value):
                self._record_fingerprint("information", value, channel)
        state, values = describe_finite_state(model, channel)
        if critic in ("symmetric", "informed"):
            return state, [1] if critic == "informed" else [], channel
        # Variables that identify the state generalize between states, which an index cannot.
        has_factors = len(state) > 2 and len(np.unique(values[:, 2:], axis=0)) == model.states
        return state, [*([] if has_factors else [0]), *range(2, len(state))], None

    def _resolve_sizes(self) -> tuple[list[int], list[int]]:
        """Return the hidden sizes of the policy and of the critic. Each defaults to the other."""
        given, sizes = self._given, []
        for setting, other in (
            ("policy_features", given.critic_features),
            ("critic_features", given.policy_features),
        ):
            candidates = getattr(given, setting), given.features, other, DEFAULT_FEATURES
            value = next(value for value in candidates if value is not None)
            if not methods.is_feed_forward(value):
                cause = "a neural agent needs networks for both the policy and the critic"
                if getattr(self._model, "component_actions", None):
                    cause = f"the action space of {self._model.name} needs a network"
                option = format_option("features" if value is given.features else setting)
                raise InputError(f"{option} {value} is linear, but {cause}: use {DEFAULT_FEATURES}")
            self.names[setting] = value
            sizes.append([int(size) for size in value.removeprefix("mlp:").split("x")])
        return sizes[0], sizes[1]
