"""Select and create the trainer for a model and its settings."""

from dataclasses import replace
from typing import overload

from fastac.agents.finite import FiniteAgent, build_finite_agent
from fastac.algorithms.base import Trainer
from fastac.algorithms.nac.belief_weighted import BeliefWeightedTrainer
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.models.finite import Model
from fastac.models.simulator import GenerativeModel
from fastac.settings.methods import (
    apply_network_defaults,
    check_critic,
    clear_unused_settings,
    select_method,
)
from fastac.settings.training import LINEAR_DISTILL, LINEAR_NAC, NETWORK_DISTILL, Settings


@overload
def create_trainer(model: Model, settings: Settings) -> FiniteTrainer: ...
@overload
def create_trainer(model: GenerativeModel, settings: Settings) -> Trainer: ...
def create_trainer(model: Model | GenerativeModel, settings: Settings) -> Trainer:
    """Validate one configuration and resolve its defaults. This compiles a simulator's code."""
    method = select_method(settings, model)
    settings = clear_unused_settings(apply_network_defaults(settings, model), model)
    check_critic(settings, method, model)
    if method == LINEAR_DISTILL and isinstance(model, Model):
        from fastac.algorithms.distillation.finite import FiniteDistillationTrainer

        return FiniteDistillationTrainer(model, settings)
    if method == LINEAR_DISTILL and isinstance(model, GenerativeModel):
        from fastac.algorithms.distillation.simulator import SimulatorDistillationTrainer

        return SimulatorDistillationTrainer(model, settings)
    if method == NETWORK_DISTILL:
        from fastac.algorithms.distillation.neural import NeuralDistillationTrainer

        return NeuralDistillationTrainer(model, settings)
    if method != LINEAR_NAC:
        from fastac.algorithms.neural.trainer import NeuralTrainer

        return NeuralTrainer(model, settings)
    settings = replace(settings, algorithm="nac")
    if isinstance(model, GenerativeModel):
        from fastac.algorithms.nac.simulator import SimulatorTrainer

        return SimulatorTrainer(model, settings)
    return create_finite_trainer(*build_finite_agent(model, settings))


def create_finite_trainer(
    agent: FiniteAgent, settings: Settings, fingerprints: dict[str, str] | None = None
) -> FiniteTrainer:
    """Return the linear natural actor-critic trainer of an agent on a finite model."""
    if settings.sampler != "expected":
        is_weighted = settings.critic == "belief-weighted"
        return (BeliefWeightedTrainer if is_weighted else FiniteTrainer)(
            agent, settings, fingerprints
        )
    from fastac.algorithms.nac.expected import ExpectedTrainer  # its solvers are slow to import

    return ExpectedTrainer(agent, settings, fingerprints)
