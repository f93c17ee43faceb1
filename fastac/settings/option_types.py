"""The keywords of the public functions, for type checkers. Written by docs/generate.py."""

from typing import Literal, TypedDict

from fastac.settings.value_types import Axis, Boolean, CustomValue, ModelSource, Number, Table


class SettingOptions(TypedDict, total=False):
    memory: Axis[CustomValue]
    critic: Axis[str]
    information: Axis[CustomValue]
    features: Axis[CustomValue]
    critic_features: Axis[CustomValue]
    policy_features: Axis[CustomValue]
    preset: Axis[str]
    sampler: Axis[str]
    visitation_exponent: Axis[Number]
    iterations: Axis[Number]
    td_steps: Axis[Number]
    npg_steps: Axis[Number]
    bootstrap: Axis[Number]
    radius: Axis[Number]
    td_rate: Axis[Number]
    npg_rate: Axis[Number]
    policy_rate: Axis[Number]
    entropy: Axis[Number]
    rewards: Axis[str]
    initial_policy: Axis[CustomValue]
    discount: Axis[Number]
    first_observation: Axis[Boolean]
    eval_every: Axis[Number]
    eval_episodes: Axis[Number]
    final_episodes: Axis[Number]
    snapshot_every: Axis[Number]
    algorithm: Axis[str]
    expert: Axis[CustomValue]
    expert_queries: Axis[Number]
    expert_steps: Axis[Number]
    total_steps: Axis[Number]
    num_envs: Axis[Number]
    rollout_steps: Axis[Number]
    epochs: Axis[Number]
    minibatches: Axis[Number]
    learning_rate: Axis[Number]
    anneal: Axis[Boolean]
    gae_lambda: Axis[Number]
    critic_lambda: Axis[Number]
    clip_range: Axis[Number]
    cg_steps: Axis[Number]
    entropy_coefficient: Axis[Number]
    entropy_floor: Axis[Number]
    barrier_coefficient: Axis[Number]
    max_episode_steps: Axis[Number]


class TrainOptions(SettingOptions, total=False):
    seeds: Number | None
    first_seed: Number | None
    jobs: Number | None
    shard: str | None
    checkpoint_seconds: Number | None
    overwrite: Boolean | None
    gzip: Boolean | None


class SweepOptions(TrainOptions, total=False):
    model: Axis[ModelSource]


class Filters(SettingOptions, total=False):
    config: Axis[Number]
    model: Axis[str]


class PolicyKeywords(TypedDict, total=False):
    policy_seed: Number | None
    effort: Number | None


class ModelAnalysisOptions(PolicyKeywords, total=False):
    memory: Axis[CustomValue]
    critic: Axis[str]
    information: Axis[CustomValue]
    features: Axis[CustomValue]
    critic_features: Axis[CustomValue]
    td_steps: Axis[Number]
    bootstrap: Axis[Number]
    radius: Axis[Number]
    discount: Axis[Number]
    first_observation: Axis[Boolean]
    policy_features: Axis[CustomValue]


class RunAnalysisOptions(PolicyKeywords, total=False):
    best: CustomValue | Table | None
    policies: Number | Literal["all"] | None


class AnalyzeOptions(ModelAnalysisOptions, RunAnalysisOptions, total=False):
    pass


class EvaluateOptions(PolicyKeywords, total=False):
    memory: Axis[CustomValue]
    critic: Axis[str]
    information: Axis[CustomValue]
    features: Axis[CustomValue]
    critic_features: Axis[CustomValue]
    td_steps: Axis[Number]
    bootstrap: Axis[Number]
    radius: Axis[Number]
    discount: Axis[Number]
    first_observation: Axis[Boolean]
    preset: Axis[str]
    sampler: Axis[str]
    td_rate: Axis[Number]
    rewards: Axis[str]
    seeds: Number | None
    first_seed: Number | None
    jobs: Number | None
    overwrite: Boolean | None
    points: Number | None


class DiagnoseOptions(TypedDict, total=False):
    features: CustomValue | None
    policy_features: CustomValue | None
    preset: str | None
    visitation_exponent: Number | None
    iterations: Number | None
    td_steps: Number | None
    npg_steps: Number | None
    bootstrap: Number | None
    radius: Number | None
    td_rate: Number | None
    npg_rate: Number | None
    policy_rate: Number | None
    entropy: Number | None
    rewards: str | None
    discount: Number | None
    first_observation: Boolean | None
    eval_every: Number | None
    eval_episodes: Number | None
    final_episodes: Number | None
    expert_queries: Number | None
    expert_steps: Number | None
    total_steps: Number | None
    num_envs: Number | None
    rollout_steps: Number | None
    epochs: Number | None
    minibatches: Number | None
    learning_rate: Number | None
    anneal: Boolean | None
    gae_lambda: Number | None
    critic_lambda: Number | None
    clip_range: Number | None
    cg_steps: Number | None
    entropy_coefficient: Number | None
    entropy_floor: Number | None
    barrier_coefficient: Number | None
    max_episode_steps: Number | None
