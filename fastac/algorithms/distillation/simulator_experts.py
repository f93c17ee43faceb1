"""The experts of a simulator or an environment: given policies, or PPO trained on the state."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastac.agents.neural import DEFAULT_FEATURES, NeuralAgent, build_neural_agent
from fastac.algorithms.base import Run
from fastac.algorithms.distillation.experts import Expert, NetworkExpert, PolicyExpert
from fastac.algorithms.neural.configuration import DEFAULT_TOTAL_STEPS
from fastac.algorithms.neural.trainer import NeuralTrainer
from fastac.errors import InputError, format_option
from fastac.models.simulator import GenerativeModel, Simulator
from fastac.policies.architecture import ActionHead
from fastac.policies.loading import InitialPolicies
from fastac.policies.neural import NeuralPolicy
from fastac.policies.vector import VectorPolicy
from fastac.schema import Arrays
from fastac.settings.training import Settings
from fastac.utils.arrays import hash_arrays, select_for_seed

# Takes the expert, the expert's return, the seed and a checkpoint.
type StartStudent = Callable[[Expert, float, int, Arrays | None], Run]

_EXPERT_SETTINGS = Settings(
    algorithm="ppo",
    memory="none",
    critic="state",
    features=DEFAULT_FEATURES,
    eval_every=10**10,  # only the first and the last policy are evaluated
)


class SimulatorExperts:
    """The expert of each seed.

    Attributes:
        head: The format of the experts' actions.
        content_hash: The hash of the given policies, or None if experts are trained.
        training_steps: The environment steps that train an expert, or None if they are given.
        estimated_seconds: The nominal time of that training.

    Raises:
        InputError: The model has no state, or the given expert does not act on it.
    """

    def __init__(self, model: GenerativeModel, given: Settings) -> None:
        if not model.state.names:
            raise InputError(
                f"{model.name} gives no state, which {format_option('algorithm', 'distill')} needs "
                'for its expert. An environment can supply one in info["state"], or through '
                "fastac.from_gymnasium(env, state=function)"
            )
        self.head = build_neural_agent(model, _EXPERT_SETTINGS)[0].head
        self._trainer, self.content_hash, self.training_steps = None, None, None
        self.estimated_seconds = 0.0
        if given.expert is not None:
            self._policies = _validate_policies(given.expert, model, self.head)
            weights = [policy.arrays["policy_weights"] for policy in self._policies.values()]
            self.content_hash = hash_arrays(np.array(list(self._policies)), *weights)
            return
        self.training_steps = given.expert_steps or DEFAULT_TOTAL_STEPS
        settings = replace(
            _EXPERT_SETTINGS,
            total_steps=self.training_steps,
            max_episode_steps=given.max_episode_steps,
            eval_episodes=given.eval_episodes,
            final_episodes=given.final_episodes,
        )
        self._trainer = _ExpertTrainer(model, settings)
        self.estimated_seconds = self._trainer.estimated_seconds

    def start_run(self, start_student: StartStudent, seed: int, state: Arrays | None) -> Run:
        """Return the student's run, which first trains the expert if there is none."""
        if self._trainer is not None:
            return _ExpertThenStudentRun(self._trainer, start_student, seed, state)
        policy = select_for_seed(self._policies, seed)
        expert = PolicyExpert(policy, self.head)
        return start_student(expert, policy.about["final_return"], seed, state)


class _ExpertTrainer(NeuralTrainer):
    """PPO whose actor and critic read the state."""

    def build_agent(
        self, model: Any, given: Settings
    ) -> tuple[NeuralAgent, Settings, dict[str, str]]:
        agent, settings, fingerprints = super().build_agent(model, given)
        frame, sizes = agent.frame, agent.actor.hidden_sizes
        columns = frame.list_columns("state")
        if not isinstance(model, Simulator):  # its state may only supplement the observation
            columns = frame.list_columns("observation") + columns
        actor = frame.build_architecture(columns, sizes, False, agent.head.output_size)
        critic = frame.build_architecture(columns, sizes, False, 1)
        return replace(agent, actor=actor, critic=critic), settings, fingerprints


class _ExpertThenStudentRun:
    """A `Run` that trains its seed's expert within iteration 0, and then the student."""

    def __init__(
        self, trainer: _ExpertTrainer, start_student: StartStudent, seed: int, state: Arrays | None
    ) -> None:
        self._trainer, self._start_student, self._seed = trainer, start_student, seed
        self._expert_arrays: Arrays = {}  # empty while the expert is being trained
        self._run: Run
        if state is not None and "expert_weights" in state:
            self._switch_to_student(state["expert_weights"], state["expert_return"], state)
        else:
            self._run = trainer.start_run(seed, state)

    def _switch_to_student(
        self, weights: np.ndarray, expert_return: np.ndarray, state: Arrays | None
    ) -> None:
        self._expert_arrays = {
            "expert_weights": weights.copy(),
            "expert_return": expert_return.copy(),
        }
        expert = NetworkExpert(self._trainer.agent, weights)
        self._run = self._start_student(expert, expert_return.item(), self._seed, state)

    @property
    def iteration(self) -> int:
        return self._run.iteration if self._expert_arrays else 0

    def advance(self) -> Arrays:
        if self._expert_arrays:
            return self._run.advance()
        if self._run.iteration < self._trainer.settings.iterations:
            self._run.advance()
        else:
            outcome = self._run.get_outcome()
            self._switch_to_student(outcome["policy_weights"], outcome["expected_return"], None)
        return {}

    def get_checkpoint(self) -> Arrays:
        return self._run.get_checkpoint() | self._expert_arrays

    def get_outcome(self) -> Arrays:
        return self._run.get_outcome()


def _validate_policies(
    expert: Any, model: GenerativeModel, head: ActionHead
) -> dict[int, VectorPolicy]:
    """Return the policies of the `expert` setting by seed, if they act on the state of `model`."""
    loaded = expert.policies if isinstance(expert, InitialPolicies) else {}
    policies = {seed: policy for seed, policy in loaded.items() if isinstance(policy, VectorPolicy)}
    try:
        if not policies:
            raise InputError("it is not the results or the exported policy of a simulator")
        _check_policy(next(iter(policies.values())), model, head)
    except InputError as error:
        raise InputError(
            f"{format_option('expert')}: {error}. An expert is trained with "
            f"{format_option('memory', 'window:1')} on a version of {model.name} whose observation "
            f"is the state, {model.state.describe()}"
        ) from None
    return policies


def _check_policy(policy: VectorPolicy, model: GenerativeModel, head: ActionHead) -> None:
    observation, memory = policy.observation, policy.about["settings"]["memory"]
    # An environment's variables have generated names.
    has_other_names = isinstance(model, Simulator) and observation.names != model.state.names
    if has_other_names or not np.array_equal(observation.levels, model.state.levels):
        raise InputError(f"it observes {observation.describe()}")
    if memory != "window:1":
        raise InputError(f"it has the memory {memory}")
    if not policy.first_observation:
        raise InputError("it has no first observation")
    has_other_head = policy.head != head if isinstance(policy, NeuralPolicy) else head.is_continuous
    if has_other_head or policy.action_names != list(model.action_names):
        raise InputError("it has other actions")
    policy.check_deployable()
