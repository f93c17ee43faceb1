"""A policy as a heat map, and a controller as a graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from fastac.errors import InputError
from fastac.plots import style
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.policies import load_stored_policies, select_one_configuration
from fastac.results.rounding import zero_rounding_errors

MAX_ROWS, MAX_COLUMNS, MAX_NODES = 40, 40, 12
_MAX_RULES = 8  # per edge
_MIN_RULE_PROBABILITY, _MIN_RULE_VISITATION = 0.05, 1e-3
_LINE_INCHES = 0.145


class _FinalPolicy(NamedTuple):
    """One seed's final policy."""

    configuration: Configuration
    policy: np.ndarray  # [agent state, action]
    title: str

    def compute_visitation(self) -> np.ndarray:
        """Compute the discounted visitation of each agent state."""
        # These modules import numba, which the other figures do not need.
        from fastac.exact.policy_evaluation import PolicyEvaluation
        from fastac.product_mdp import build_product_mdp

        mdp = build_product_mdp(*self.configuration.model_and_memory())
        return PolicyEvaluation(mdp, self.policy).agent_visitation


def plot_policy(
    results: selection.ResultsSource, ax: Axes | None = None, *, seed: int | None = None
) -> Axes:
    """Plot a run's final policy as a heat map of its 40 most visited agent states and actions.

    Args:
        results: A configuration, or results or a results file with one configuration.
        ax: The Axes to draw on. If None, a new figure is created.
        seed: The run's seed. Default: the seed with the best final policy.

    Returns:
        The Axes.

    Raises:
        InputError: There are several configurations, or the run has no finished tabular policy.
    """
    run, ax = (
        _load_final_policy(select_one_configuration(results, {}), seed, []),
        style.get_or_create_axes(ax),
    )
    _draw_heat_map(ax, run)
    ax.figure.colorbar(ax.images[-1], ax=ax, label="Probability")
    return ax


def plot_controller(
    results: selection.ResultsSource, ax: Axes | None = None, *, seed: int | None = None
) -> Axes:
    """Plot a run's controller as a graph, with rules `observation → action (probability)`.

    Args:
        results: A configuration, or results or a results file with one configuration.
        ax: The Axes to draw on. If None, a new figure is created.
        seed: The run's seed. Default: the seed with the best final policy.

    Returns:
        The Axes.

    Raises:
        InputError: There are several configurations, or the memory is not a controller of at most
            12 nodes.
    """
    run, ax = (
        _load_final_policy(select_one_configuration(results, {}), seed, []),
        style.get_or_create_axes(ax),
    )
    _draw_controller(ax, run)
    return ax


def policy_figure(
    results: selection.ResultsSource, figure: Figure | None = None, *, seed: int | None = None
) -> Figure:
    """Draw `plot_policy` with one panel for each configuration.

    Args:
        results: Results, a configuration, or the path of a results file.
        figure: An empty figure to draw on. If None, a new one is created.
        seed: The seed to draw. Default: each configuration's best.

    Returns:
        The figure.

    Raises:
        InputError: No configuration has a finished tabular policy, or there are too many panels.
    """
    figure, axes = _draw_figure(results, figure, seed, "policy", _draw_heat_map, 2.0)
    width, height = figure.get_size_inches()
    bar = figure.colorbar(
        axes[0].images[0],
        ax=axes,
        label="Probability",
        shrink=min(1, 3 / height),
        anchor=(0, 1),
        pad=0.15 / width,
    )
    bar.ax.tick_params(labelsize=8)
    figure.set_figwidth(width + 0.9)
    return figure


def controller_figure(
    results: selection.ResultsSource, figure: Figure | None = None, *, seed: int | None = None
) -> Figure:
    """Draw `plot_controller` with one panel for each configuration that has a controller.

    Args:
        results: Results, a configuration, or the path of a results file.
        figure: An empty figure to draw on. If None, a new one is created.
        seed: The seed to draw. Default: each configuration's best.

    Returns:
        The figure.

    Raises:
        InputError: No configuration has a finished controller, or there are too many panels.
    """
    figure = _draw_figure(results, figure, seed, "node_transitions", _draw_controller, 0.9)[0]
    figure.supxlabel("observation → action (probability, if below 0.95)", fontsize=8)
    return figure


def _draw_figure(
    source: selection.ResultsSource,
    figure: Figure | None,
    seed: int | None,
    required_dataset: str,
    draw: Callable[[Axes, _FinalPolicy], tuple[float, float]],
    margin: float,
) -> tuple[Figure, list[Axes]]:
    """Draw the panels. `draw` returns a panel's size in inches, without the title `margin`."""
    results = selection.as_results(source)
    names = selection.find_distinguishing_settings(results)
    # If no configuration is drawable, drawing the first raises the explanatory error.
    drawable = [
        configuration
        for configuration in results
        if required_dataset in configuration and configuration.finished.any()
    ] or [results[0]]
    critic_count = len(selection.group_configurations(drawable, ["critic"]))
    figure, axes = style.create_panels(
        figure, len(drawable), columns=critic_count if len(drawable) < 9 * critic_count else None
    )
    sizes = [
        draw(ax, _load_final_policy(configuration, seed, names))
        for ax, configuration in zip(axes, drawable, strict=True)
    ]
    grid = axes[0].get_gridspec()
    assert grid is not None
    rows = [sizes[start : start + grid.ncols] for start in range(0, len(sizes), grid.ncols)]
    heights = [max(height for _, height in row) for row in rows]
    grid.set_height_ratios(heights)
    figure.set_size_inches(
        grid.ncols * max(width for width, _ in sizes), sum(heights) + margin * len(rows)
    )
    return figure, axes


def _load_final_policy(
    configuration: Configuration, seed: int | None, names: list[str]
) -> _FinalPolicy:
    if "policy" not in configuration:
        raise InputError(
            f"configuration {configuration.number} has a network or a simulator, so its policy is "
            "not a table and cannot be drawn"
        )
    seed = selection.find_best_seed(configuration) if seed is None else seed
    metadata = load_stored_policies(configuration, [seed])[seed].about
    final_return = zero_rounding_errors(metadata["final_return"], configuration.attributes)
    label = selection.format_label(
        configuration, list(dict.fromkeys(["model", "memory", "critic", *names]))
    )
    title = f"{style.format_title(label)}\nseed {seed}, return {final_return:.4g}"
    return _FinalPolicy(
        configuration, configuration["policy"][configuration.seeds.tolist().index(seed)], title
    )


def _draw_heat_map(ax: Axes, run: _FinalPolicy) -> tuple[float, float]:
    policy, indices, captions = run.policy, [], []
    visitation = run.compute_visitation() if len(policy) > MAX_ROWS else np.ones(len(policy))
    for name, weights, max_count in [
        ("Agent state", visitation, MAX_ROWS),
        ("Action", visitation @ policy, MAX_COLUMNS),
    ]:
        indices.append(np.sort(np.argsort(-weights, kind="stable")[:max_count]))
        if len(weights) > max_count:
            name += f" (the {max_count} most frequent of {len(weights):,})"
        captions.append(name)
    table = policy[np.ix_(*indices)]
    rows = [
        style.escape_text(name, 48) for name in run.configuration.axis("agent_state")[indices[0]]
    ]
    columns = [style.escape_text(name, 24) for name in run.configuration.axis("action")[indices[1]]]
    ax.imshow(table, cmap="Greys", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    label_length = max(map(len, columns))
    ax.set_xticks(
        range(len(columns)), columns, fontsize=8, **(rotation if label_length > 5 else {})
    )
    ax.set_yticks(range(len(rows)), rows, fontsize=8)
    for row, column in np.argwhere(table >= 0.005):
        value = table[row, column]
        color = "white" if value > 0.55 else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=7, color=color)
    ax.set_ylabel(captions[0], fontsize=9)
    ax.set_xlabel(captions[1], fontsize=9)
    ax.set_title(run.title, fontsize=9)
    width = max(0.4 * len(columns), 2.3) + 0.06 * max(map(len, rows)) + 0.6
    return width, max(0.17 * len(rows), 0.7)


def _list_controller_rules(run: _FinalPolicy) -> dict[tuple[int, int], list[str]]:
    """Return the controller's rules by (node, next node), most frequently used first."""
    configuration = run.configuration
    if "node_transitions" not in configuration:
        raise InputError(f"the memory of configuration {configuration.number} is not controller:n")
    if (node_count := len(configuration.axis("node"))) > MAX_NODES:
        raise InputError(f"a graph shows at most {MAX_NODES} nodes, and this one has {node_count}")
    labels, actions = configuration.axis("agent_state"), configuration.axis("model_action")
    node_by_agent_state, choice_visitation = (
        configuration.constants["memory/slots"][:, 0],
        run.compute_visitation()[:, None] * run.policy,
    )
    choices = np.argwhere(
        (run.policy >= min(_MIN_RULE_PROBABILITY, 1 / choice_visitation.shape[1]))
        & (choice_visitation >= min(_MIN_RULE_VISITATION, choice_visitation.max() / 10))
    )
    rules: dict[tuple[int, int], list[str]] = {}
    for z, choice in sorted(choices.tolist(), key=lambda pair: -choice_visitation[*pair]):
        observation, (action, next_node) = labels[z].partition(" ")[2], divmod(choice, node_count)
        probability = f" ({run.policy[z, choice]:.2f})" if run.policy[z, choice] < 0.95 else ""
        rule = f"{style.escape_text(observation, 24)} → {style.escape_text(actions[action], 24)}"
        rules.setdefault((int(node_by_agent_state[z]), next_node), []).append(rule + probability)
    return rules


def _draw_controller(ax: Axes, run: _FinalPolicy) -> tuple[float, float]:
    """Draw the nodes in a column, and route each edge through its label on the left or right."""
    rules = _list_controller_rules(run)
    nodes = sorted({0, *(node for edge in rules for node in edge)})
    sides: dict[int, dict[tuple[int, int], list[str]]] = {1: {}, -1: {}}
    for edge in sorted(rules, key=sum):
        is_on_right = edge[0] < edge[1] or (edge[0] == edge[1] and nodes.index(edge[0]) % 2 == 0)
        omitted_count = len(rules[edge]) - _MAX_RULES
        lines = [f"node {edge[0]} to {edge[1]}:"] if len(nodes) > 2 else []
        lines += rules[edge][:_MAX_RULES]
        if omitted_count > 0:
            lines.append(f"and {omitted_count} rarer")
        sides[1 if is_on_right else -1][edge] = lines
    heights = {side: sum(len(lines) + 1.6 for lines in sides[side].values()) for side in sides}
    node_y = {node: (index + 0.5) / len(nodes) for index, node in enumerate(nodes)}
    circle = {"boxstyle": "circle,pad=0.5", "facecolor": "white"}
    for node, y in node_y.items():
        edge_width = {"linewidth": 2.2 if node == 0 else 1}
        name = "0\nstart" if node == 0 else f"  {node}  "
        ax.text(0, y, name, ha="center", va="center", fontsize=8, bbox=circle | edge_width)
    box = {"boxstyle": "round,pad=0.3", "facecolor": "#f3f3f3", "edgecolor": style.GRAY}
    label_x = 0.7 + 0.1 * len(nodes)  # inches from the nodes to the labels
    for side, edges in sides.items():
        offset = 0.0
        for (source, target), lines in edges.items():
            height_fraction = (len(lines) + 1.6) / heights[side]
            label, offset = (side * label_x, offset + height_fraction / 2), offset + height_fraction
            align = "left" if side > 0 else "right"
            ax.text(*label, "\n".join(lines), ha=align, va="center", ma="left", size=8, bbox=box)
            connection = f"arc3,rad={0.25 if source == target else 0}"
            for ends, head, margins in [
                (((0, node_y[source]), label), "-", (0, 0)),
                ((label, (0, node_y[target])), "-|>", (0, 18 if target == 0 else 14)),
            ]:
                ax.add_patch(
                    FancyArrowPatch(
                        *ends,
                        arrowstyle=head,
                        connectionstyle=connection,
                        shrinkA=margins[0],
                        shrinkB=margins[1],
                        mutation_scale=12,
                        color=style.GRAY,
                    )
                )
    left, right = (
        label_x
        + 0.2
        + 0.066 * max((len(line) for lines in sides[side].values() for line in lines), default=0)
        for side in (-1, 1)
    )
    ax.set(xlim=(-left, right), ylim=(1, 0))
    ax.set_axis_off()
    ax.set_title(run.title, fontsize=9)
    return max(left + right, 3.2), max(_LINE_INCHES * max(heights.values()), 0.9 * len(nodes))
