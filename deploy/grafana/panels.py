"""The kinds of panel that the dashboards use."""

from itertools import count
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = common_models.DataSourceRef(type_val="prometheus", uid="${datasource}")
Looks = dict[str, object]


def new_dashboard(title: str, uid: str, description: str, panels: list[Builder]) -> dashboard.Dashboard:
    page = variable("page", "label_values(offscript_info, public_url)").hide(
        models.VariableHide.HIDE_VARIABLE
    )
    others = _in_sight("Dashboards").type(models.DashboardLinkType.DASHBOARDS)
    board = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["offscript"])
        .refresh("30s")
        .time("now-6h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(page)
        .with_variable(choice("workflow", "Workflow", "label_values(offscript_reference_version, workflow)"))
        .link(link("Open Offscript", "${page:raw}/"))
        .link(others.tags(["offscript"]).keep_time(True).include_vars(True))
    )
    for number, panel in zip(count(1), panels):
        board.with_panel(panel.id(number))
    return board


def variable(name: str, query: str) -> dashboard.QueryVariable:
    refresh = models.VariableRefresh.ON_TIME_RANGE_CHANGED
    return (
        dashboard.QueryVariable(name).datasource(DATASOURCE).query(query).definition(query).refresh(refresh)
    )


def choice(name: str, label: str, query: str) -> dashboard.QueryVariable:
    everything = models.VariableOption(text="All", value="$__all")
    return (
        variable(name, query).label(label).multi(True).include_all(True).all_value(".*").current(everything)
    )


def link(title: str, url: str) -> dashboard.DashboardLink:
    return _in_sight(title).type(models.DashboardLinkType.LINK).url(url).target_blank(True)


def _in_sight(title: str) -> dashboard.DashboardLink:
    """The SDK's only placement, which is also its default, hides a link in a menu."""
    shown = dashboard.DashboardLink(title)
    shown.build().placement = None
    return shown


def annotation(name: str, colour: str, query: str, title: str) -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .enable(True)
        .icon_color(colour)
        .expr(query)
        .title_format(title)
    )


def number(
    title: str,
    description: str,
    query: str,
    unit: str = "short",
    *,
    steps: dict[float | None, str] | None = None,
) -> stat.Panel:
    levels = [
        models.Threshold(value=value, color=colour) for value, colour in (steps or {None: "text"}).items()
    ]
    return (
        _panel(stat.Panel(), title, description, unit, 6, 4)
        .with_target(_query(query, "A").instant())
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(levels))
        .graph_mode(common_models.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def graph(
    title: str, description: str, unit: str, queries: dict[str, str], *, dashed: str = "", width: int = 12
) -> timeseries.Panel:
    """`queries` go by their legends. `dashed` holds the letters of those that are limits."""
    panel = (
        _panel(timeseries.Panel(), title, description, unit, width, 8)
        .min(0)
        .line_width(2)
        .show_points(common_models.VisibilityMode.NEVER)
        .line_interpolation(common_models.LineInterpolation.STEP_AFTER)
        .legend(common.VizLegendOptions().show_legend(True).placement(common_models.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(common_models.TooltipDisplayMode.MULTI))
    )
    for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(query, letter).range().legend_format(legend))
    for letter in dashed:
        panel.override_by_query(
            letter, _values({"custom.lineStyle": {"fill": "dash", "dash": [8, 8]}, "custom.lineWidth": 1})
        )
    return panel


def listing(
    title: str,
    description: str,
    labels: dict[str, str],
    columns: dict[str, tuple[str, Looks]],
    *,
    height: int,
) -> table.Panel:
    """A row for each set of `labels`, and a column for each query."""
    panel, names = _panel(table.Panel(), title, description, "none", 24, height), dict(labels)
    for letter, (name, (query, looks)) in zip(ascii_uppercase, columns.items(), strict=False):
        panel.with_target(_query(query, letter).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(name, _values(looks))
        names[f"Value #{letter}"] = name
    # As an override, this unit keeps Grafana from reading version 1.1 as a number, in the cell and its links.
    for name in labels.values():
        panel.override_by_name(name, _values({"unit": "string"}))
    organised = {
        "excludeByName": {"Time": True},
        "renameByName": names,
        "indexByName": dict(zip(names, count())),
    }
    return panel.transformations(
        [
            models.DataTransformerConfig(id_val="merge", options={}),
            models.DataTransformerConfig(id_val="organize", options=organised),
        ]
    )


def _panel(panel, title: str, description: str, unit: str, width: int, height: int):
    return (
        panel.title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .span(width)
        .height(height)
    )


def _query(expression: str, letter: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(expression).ref_id(letter)


def _values(looks: Looks) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(id_val=name, value=value) for name, value in looks.items()]
