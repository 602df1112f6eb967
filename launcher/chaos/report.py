"""The page that `chaos -o` writes."""

from matplotlib.figure import Figure

from peerfuse.client.display import html
from peerfuse.client.display.figures import BLUE, GREY, ORANGE, image, new_figure
from peerfuse.launcher.chaos.summary import Outcome, Summary

LOOKS: dict[Outcome, tuple[str, str, float]] = {  # the legend's words, the colour and the size
    "right": ("right", BLUE, 4),
    "no_quorum": ("no quorum", ORANGE, 8),
    "out_of_time": ("out of time", "#7a4fa3", 16),
    "no_gateway": ("gateway away", GREY, 4),
    "error": ("error", "black", 30),
    "wrong": ("WRONG", "#c62828", 30),
}
MOST_NUMBERED = 60  # steps, in the figure


def report_page(summary: Summary, title: str) -> str:
    failures = ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in summary.failures.items())
    steps = [
        [number, f"{entry.at:.2f}", entry.fault, "never" if entry.recovery is None else f"{entry.recovery:.2f}"]
        for number, entry in enumerate(summary.timeline, 1)
    ]
    parts = [
        html.verdict(f"The swarm failed the test ({failures})." if failures else "No wrong answer, and no hang."),
        *map(html.paragraph, summary.sentences()),
        html.heading("Each answer"),
        image(_figure(summary), "The latency and the voters of each answer, over time"),
        html.note("A dot is a job, at the time when it was asked. A line is a step of the timeline."),
        html.heading("Timeline and recovery"),
        html.table(["step", "at (s)", "fault", "answering again after (s)"], steps),
        html.note(
            "After a fault, any answer counts. After a restart, a thaw or a reconnection, only one in which those who "
            "came back took part. It is `never` if none came before eight more steps, or before the end."
        ),
    ]
    return html.page(title, parts)


def _figure(summary: Summary) -> Figure:
    figure, (latency, voters) = new_figure(10, 5.5, rows=2)
    voters.sharex(latency)
    for outcome, (words, colour, size) in LOOKS.items():
        if points := [point for point in summary.answers if point.outcome == outcome]:
            look = {"s": size, "c": colour, "linewidths": 0, "rasterized": True}  # a long run has millions
            began = [point.began for point in points]
            latency.scatter(began, [point.seconds for point in points], label=words, **look)
            voters.scatter(began, [point.voters for point in points], **look)

    for number, entry in enumerate(summary.timeline, 1):
        for axes in (latency, voters):
            axes.axvline(entry.at, color=GREY, linewidth=0.5, zorder=0)
        if len(summary.timeline) <= MOST_NUMBERED:
            height = 1.02 + 0.06 * (number % 3)
            latency.text(entry.at, height, number, transform=latency.get_xaxis_transform(), ha="center", fontsize=7)
    latency.set(yscale="log", ylabel="seconds to answer")
    latency.yaxis.set_major_formatter("{x:g}")  # the default labels are mathtext, which our figures turn off
    latency.tick_params(which="minor", labelleft=False)
    voters.set(xlabel="seconds into the run", ylabel="voters")
    voters.yaxis.get_major_locator().set_params(integer=True)
    if summary.answers:
        figure.legend(loc="outside lower center", ncols=len(LOOKS), markerscale=2, frameon=False)
    return figure
