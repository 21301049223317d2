"""Builds dashboards/pacecar.json with Grafana's SDK. Run this file after changing it."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueGraphMode,
    DataSourceRef,
    ScaleDistribution,
    StackingMode,
    TooltipDisplayMode,
)
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, Threshold

OUTPUT = Path(__file__).parent / "dashboards/pacecar.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="prometheus")

Queries = dict[str, str]  # by legend


def rate(counter: str) -> str:
    return f"rate(pacecar_{counter}[$__rate_interval])"


def training(names: str) -> Queries:
    return {"{{name}}": f"pacecar_training{{{names}}}"}


def graph(title: str, meaning: str, queries: Queries, unit: str = "short") -> timeseries.Panel:
    panel = timeseries.Panel().title(title).description(meaning).datasource(SOURCE).unit(unit)
    for letter, (legend, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
    legend = common.VizLegendOptions().show_legend(True)
    tooltip = common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI)
    return panel.legend(legend).tooltip(tooltip).fill_opacity(10).span(8).height(7)


def tile(title: str, meaning: str, query: str, red_from: float, unit: str = "short") -> stat.Panel:
    steps = [Threshold(None, "green"), Threshold(red_from, "red")]
    return (
        stat.Panel()
        .title(title)
        .description(meaning)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().steps(steps))
        .graph_mode(BigValueGraphMode.NONE)
        .unit(unit)
        .decimals(0)
        .span(6)
        .height(3)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(60).min(0)


def logarithmic(panel: timeseries.Panel) -> timeseries.Panel:
    """For values of either sign and of very different sizes."""
    scale = common.ScaleDistributionConfig().type(ScaleDistribution.SYMLOG)
    return panel.scale_distribution(scale.log(10).linear_threshold(0.01))


def time_shares(role: str) -> Queries:
    seconds = rate(f'time_seconds_total{{role="{role}"}}')
    total = f"sum without (activity) ({seconds})"
    return {"{{activity}}": f"{seconds} / ignoring (activity) group_left {total}"}


ROWS = {
    "Is it learning?": [
        graph(
            "Score",
            "Mean raw score of the last 20 training games, and of the last evaluation.",
            {"{{role}}": "pacecar_score"},
        ),
        logarithmic(graph("Losses", "Before their weights.", training('name=~".*loss|grad_norm"'))),
        logarithmic(
            graph(
                "Diagnostics",
                "Whatever else the algorithm reports, such as entropy, KL or the mean Q.",
                training('name!~".*loss|grad_norm|lr"'),
            )
        ),
    ],
    "How fast?": [
        graph(
            "Steps a second",
            "Played by actors, and learned from, fresh or out of replay.",
            {
                "played": rate("env_steps_total"),
                "learned": rate("learned_steps_total"),
                "replayed": rate("replayed_steps_total"),
            },
        ).min(0),
        graph("Updates a second", "Optimizer steps.", {"updates": rate("updates_total")}).min(0),
        graph("Steps played", "Over all sittings.", {"steps": "pacecar_env_steps_total"}).min(0),
    ],
    "What limits it?": [
        stacked(
            graph(
                "Limiting stage",
                "The busiest stage. Give it more actors, more shards or a faster learner.",
                {"{{stage}}": "pacecar_limiting_stage"},
                "percentunit",
            )
        ),
        stacked(
            graph(
                "Actors' time",
                "Actors that wait are ahead of the learner.",
                time_shares("actor"),
                "percentunit",
            )
        ),
        stacked(
            graph(
                "Learner's time",
                "A learner that waits needs more actors.",
                time_shares("learner"),
                "percentunit",
            )
        ),
        graph(
            "Policy lag",
            "Versions between playing a chunk and learning from it. It sits at the limit when the "
            "learner is the limiting stage.",
            {
                "mean": f"{rate('policy_lag_sum')} / {rate('policy_lag_count')}",
                "limit": "pacecar_policy_lag_limit",
            },
        ).min(0),
        graph(
            "Replay traffic",
            "Compressed bytes, for each shard.",
            {
                "into {{shard}}": rate("replay_received_bytes_total"),
                "out of {{shard}}": rate("replay_sent_bytes_total"),
            },
            "Bps",
        ).min(0),
        graph(
            "Replay memory",
            "Of each shard's share. A full shard evicts its oldest chunks.",
            {"shard {{shard}}": "pacecar_replay_stored_bytes / pacecar_replay_limit_bytes"},
            "percentunit",
        ).min(0),
    ],
    "Is anything sick?": [
        tile(
            "Failed scrapes",
            "In the last minute. The run has ended, or cannot be reached.",
            '1 - avg_over_time(up{job="pacecar"}[1m])',
            red_from=0.1,
            unit="percentunit",
        ),
        tile(
            "Missing processes",
            "Wanted, but not running.",
            "sum without (role) (clamp_min(pacecar_processes_wanted - pacecar_processes, 0))",
            red_from=1,
        ),
        tile(
            "Losses that are not finite",
            "NaN or infinite.",
            'sum without (name) (pacecar_training{name=~".*loss|grad_norm"} * 0 != bool 0)',
            red_from=1,
        ),
        tile(
            "Age of the checkpoint",
            "The training that losing the learner would undo.",
            "pacecar_checkpoint_age_seconds",
            red_from=600,
            unit="s",
        ),
        graph(
            "Processes and machines",
            "Running now.",
            {"{{role}}": "pacecar_processes", "machines": "pacecar_machines"},
        ).min(0),
        graph("Restarts", "So far.", {"{{role}}": "pacecar_restarts_total"}).min(0),
        graph(
            "Lost steps",
            "Played but never learned from, or undone by a return to a checkpoint.",
            {"{{reason}}": "pacecar_lost_steps_total", "undone": "pacecar_undone_steps_total"},
        ).min(0),
    ],
}


def build() -> str:
    board = dashboard.Dashboard("pacecar").uid("pacecar").refresh("10s").time("now-30m", "now")
    board.tooltip(DashboardCursorSync.CROSSHAIR)
    for question, panels in ROWS.items():
        board.with_row(dashboard.Row(question))
        for panel in panels:
            board.with_panel(panel)
    model = board.build()
    for number, panel in enumerate(model.panels, start=1):
        panel.id_val = number
    return JSONEncoder(indent=2, sort_keys=True).encode(model) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(build())
