"""`fastac info`."""

import time
from pathlib import Path
from typing import Any

import click

import fastac
from fastac.errors import InputError
from fastac.settings.methods import select_method
from fastac.settings.training import LINEAR_NAC, Settings
from fastac_cli.options import json_option, setting_options
from fastac_cli.output.evaluation import print_evaluations
from fastac_cli.output.formatting import format_duration, print_json, print_table
from fastac_cli.output.results import print_summary


@click.command()
@click.argument("source", required=False, metavar="[MODEL_OR_RESULTS]")
@setting_options(Settings, "discount", "first_observation")
@click.option("--toml", is_flag=True, help="Print the sweep file that reproduces the results.")
@json_option
def info(source: str | None, toml: bool, as_json: bool, **options: str | bool | None) -> None:
    """Describe a model, an evaluation, or a finished or running sweep.

    A simulator is compiled and run with random actions, which reports its errors. With no
    argument, list the built-in models.
    """
    from fastac.storage.source_kind import detect_source_kind
    from fastac.utils.sources import split_config_suffix

    path, config_number = split_config_suffix(source or "")
    kind = detect_source_kind(path) if source else "model"
    if toml and kind != "training":
        raise InputError("--toml needs the results of fastac run")
    if kind != "model" and any(value is not None for value in options.values()):
        raise InputError("--discount and --first-observation apply to models, not to results")
    if kind == "training":
        _describe_results(path, config_number, toml, as_json)
    elif source is None:
        _list_builtins(as_json)
    elif kind == "evaluation":
        print_evaluations(fastac.open_evaluation(source), as_json)
    else:
        _describe_model(source, Settings.from_keywords(**options), as_json)


def _list_builtins(as_json: bool) -> None:
    from fastac.problems.registry import BUILTINS

    if as_json:
        print_json(
            [
                {"name": name, "parameters": builtin.defaults, "description": builtin.description}
                for name, builtin in BUILTINS.items()
            ]
        )
        return
    print_table(
        (
            [builtin.usage, ",".join(map(str, builtin.defaults.values())), builtin.description]
            for builtin in BUILTINS.values()
        ),
        ["model", "defaults", "description"],
    )


def _describe_model(source: str, settings: Settings, as_json: bool) -> None:
    model = fastac.load_model(source, settings.discount, settings.first_observation)
    if not isinstance(model, fastac.Model):
        _describe_simulator(model, as_json)
        return
    from fastac.planning.baselines import compute_baselines
    from fastac.results.optimum import OptimumBounds
    from fastac.results.rounding import get_reference_return

    properties: dict[str, Any] = {
        "name": model.name,
        "states": model.states,
        "actions": model.actions,
        "observations": model.observations,
        "discount": model.discount,
        "first_observation": model.first_observation is not None,
        **compute_baselines(model),
    }
    sizes = {name: int(values.max()) + 1 for name, values in model.state_variables.items()}
    if as_json:
        print_json(properties | {"state_variables": sizes})
        return
    for name in [name for name in properties if name.endswith(("_return", "_bound"))]:
        properties[name] = get_reference_return(properties, name)
    bounds = properties.pop("optimum_lower_bound"), properties.pop("optimum_upper_bound")
    properties["optimum"] = str(OptimumBounds(*bounds))
    if sizes:
        properties["state_variables"] = ", ".join(
            f"{name} ({size})" for name, size in sizes.items()
        )
    print_table((properties | {"discount": str(model.discount)}).items())


def _evaluate_initial_network(model: Any) -> dict[str, float]:
    """Estimate the returns of an untrained network: uniform, or Gaussian if actions are real."""
    episode_count, curves = 100, ("expected_return", "episode_return", "episode_length")
    run = fastac.train(
        model,
        critic="asymmetric" if model.state else "symmetric",
        iterations=1,
        eval_episodes=episode_count,
        final_episodes=0,
        seeds=1,
        jobs=1,
    )[0]
    estimates = {name: float(run[name][0, 0]) for name in (*curves, "expected_return_error")}
    return estimates | {"episodes": episode_count}


def _describe_simulator(model: Any, as_json: bool) -> None:
    from fastac.environments.evaluation import evaluate_uniform_policy

    is_linear = select_method(Settings(), model) == LINEAR_NAC
    trial = evaluate_uniform_policy(model) if is_linear else _evaluate_initial_network(model)
    spaces = {"state": model.state, "observation": model.observation}
    properties = {
        "name": model.name,
        **{
            key: dict(space.items()) if as_json else space.describe()
            for key, space in spaces.items()
        },
        "actions": model.actions,
        "discount": model.discount if as_json else str(model.discount),
        "rewards": model.rewards if as_json else "{:g} to {:g}".format(*model.rewards),
        "max_steps": model.max_steps,
        "first_observation": model.first_observation,
        "returns": "estimated",
        "episodes": trial["episodes"],
        "uniform_return": trial["expected_return"],
        "uniform_return_error": trial["expected_return_error"],
        "uniform_episode_return": trial["episode_return"],
        "uniform_episode_length": trial["episode_length"],
    }
    if as_json:
        print_json(properties)
    else:
        print_table(properties.items())


def _describe_results(path: str, config_number: int | None, toml: bool, as_json: bool) -> None:
    from fastac.storage.locking import get_parts_directory

    results = fastac.open_results(path)
    results = results if config_number is None else results.select(config=config_number)
    if toml:
        click.echo(results.to_toml(), nl=False)
        return
    print_summary(results, as_json)
    if as_json:
        return
    shard = f"Shard {results.provenance['shard']}: " if results.provenance["shard"] else ""
    finished = [flag for configuration in results for flag in configuration.finished]
    click.echo(f"{shard}{sum(finished)} of {len(finished)} runs are finished.")
    for configuration in results:
        for seed, error in zip(configuration.seeds, configuration.error, strict=True):
            if error:
                click.echo(f"Configuration {configuration.number}, seed {seed} failed: {error}")
    if results.path and (age := _get_age_seconds(get_parts_directory(results.path))) is not None:
        click.echo(f"Running or interrupted; the last checkpoint was {format_duration(age)} ago.")


def _get_age_seconds(directory: Path) -> float | None:
    try:
        return max(0.0, time.time() - directory.stat().st_mtime)
    except FileNotFoundError:
        return None
