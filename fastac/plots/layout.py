"""Assign configurations to panels, and line styles to configurations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastac.plots import style
from fastac.results import selection
from fastac.results.filtering import HasSettings, get_setting_values, parse_setting_name


class LineStyle(NamedTuple):
    label: str
    properties: dict[str, Any]  # keyword arguments of `Axes.plot`


class PanelLayout[D: HasSettings](NamedTuple):
    panels: dict[str, list[D]]  # by title
    columns: int | None  # the count that gives each value of the last setting its own column
    lines: dict[int, LineStyle]  # by configuration number


def arrange_panels[D: HasSettings](
    results: Sequence[D], group: str | Sequence[str] | None, x_settings: Sequence[str] = ()
) -> PanelLayout[D]:
    """Split `results` into panels whose lines differ in the settings of `group`.

    `group` defaults to the critic if it varies, and otherwise to the last setting that varies.
    Models have different units, so they share a panel only if `group` names them. `x_settings`
    vary along a line, and so separate neither lines nor panels.
    """
    distinguishing = selection.find_distinguishing_settings(results)
    distinguishing = [name for name in distinguishing if name not in x_settings]
    if group is None:
        candidates = [name for name in distinguishing if name not in selection.MODEL_SETTINGS]
        line_settings = ["critic"] if "critic" in candidates else candidates[-1:]
    else:
        words = group.split(",") if isinstance(group, str) else group
        line_settings = [parse_setting_name(word) for word in words if word.strip()]
    line_settings = selection.add_dependent_settings(results, line_settings)
    line_settings = [name for name in line_settings if name not in x_settings]
    panel_settings = [name for name in distinguishing if name not in line_settings]
    title_settings = panel_settings
    if "model" not in (*line_settings, *panel_settings):
        title_settings = ["model", *panel_settings]
    title_settings = sorted(title_settings, key=lambda name: name != "model")
    panels = selection.group_configurations(results, panel_settings).values()
    column_count = len(selection.group_configurations(results, panel_settings[-1:]))
    return PanelLayout(
        {selection.format_label(panel[0], title_settings): panel for panel in panels},
        column_count if len(panel_settings) > 1 and len(panels) % column_count == 0 else None,
        assign_line_styles(results, line_settings),
    )


def assign_line_styles(
    configurations: Sequence[HasSettings], names: Sequence[str]
) -> dict[int, LineStyle]:
    """Return a line style for each configuration number, distinct for each value of `names`.

    If critics vary, the color identifies the critic and the dashes identify the other settings.
    """
    names = list(names) or ["critic"]
    other_names = [name for name in names if name != "critic"]
    variants = list(selection.group_configurations(configurations, other_names))
    critic_count = len(selection.group_configurations(configurations, ["critic"]))
    is_colored_by_critic = "critic" in names and critic_count > 1
    has_one_line_per_critic = len(variants) == 1 or (
        is_colored_by_critic
        and len(selection.group_configurations(configurations, names)) == critic_count
    )
    shades, lines = style.create_shades(len(variants)), {}
    for configuration in configurations:
        critic = configuration.settings["critic"]
        index = variants.index(get_setting_values(configuration, other_names))
        color, dashes = style.CRITIC_COLOURS[critic], style.CRITIC_DASHES[critic]
        if is_colored_by_critic and not has_one_line_per_critic:
            dashes = style.get_dash_pattern(index)
        elif not has_one_line_per_critic:
            color, dashes = shades[index], style.get_dash_pattern(index % 3)
        label = style.escape_text(selection.format_label(configuration, names), 80)
        lines[configuration.number] = LineStyle(label, {"color": color, "linestyle": dashes})
    return lines
