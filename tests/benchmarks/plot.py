"""The page's picture: a line for each peer of each section, and on it a dot for each job."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

FASTER, LEVEL, SLOWER = "#2a6f97", "#777777", "#d1701c"


def tick_label(speed, _):
    if speed == 1:
        return "level"
    return f"{speed:,.0f}×\nfaster" if speed > 1 else f"{1 / speed:,.0f}×\nslower"


def draw(speeds, path):
    """`speeds` is what `page.speeds` gives."""
    heights = [len(peers) for peers in speeds.values()]
    figure = Figure(figsize=(9, 0.25 * sum(heights) + 0.35 * len(heights) + 1), layout="constrained")
    panels = figure.subplots(len(speeds), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for panel, (heading, peers) in zip(panels, speeds.items(), strict=True):
        for line, jobs in enumerate(peers.values()):
            colours = [FASTER if speed > 1 else SLOWER if speed < 1 else LEVEL for speed in jobs]
            panel.scatter(jobs, [line] * len(jobs), c=colours, s=45, alpha=0.8, edgecolors="white", zorder=3)
        panel.set_title(heading, loc="left", fontsize=10, fontweight="bold", pad=3)
        panel.set(xscale="log", ylim=(len(peers) - 0.5, -0.5), facecolor="#f4f4f4")
        panel.set_yticks(range(len(peers)), peers)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.grid(color="white")
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    panels[-1].xaxis.set(major_formatter=FuncFormatter(tick_label), minor_locator=NullLocator())
    figure.suptitle("patterned against each peer, with a dot for each job")
    figure.savefig(path, dpi=100)
