"""Every colour of the reports. A hue means the same on each page, and never works alone.

Blue is work, red is lost, amber perhaps lost, purple not known, grey unused, and green is what
wattback proposes. Areas of one chart also differ in texture or lightness, and lines in dashes.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Paint:
    """A named colour, as `light` and `dark` for each theme. Only a line's paint has `dash`."""

    name: str
    light: str
    dark: str
    texture: str | None = None
    dash: tuple[int, int] | None = None
    shape: str = "circle"

    @property
    def colour(self) -> str:
        """The CSS colour, which follows the page's theme."""
        return f"var(--{self.name})"

    @property
    def fill(self) -> str:
        """The SVG fill of an area: the textured pattern if there is one, or else the colour."""
        return f"url(#paint-{self.name})" if self.texture else self.colour


# Paths in a tile of 6 by 6, drawn in the colour of the paper.
TEXTURES = {
    "rising": "M-1,1l2,-2M0,6l6,-6M5,7l2,-2",
    "falling": "M-1,5l2,2M0,0l6,6M5,-1l2,2",
    "upright": "M3,0v6",
    "dotted": "M2.2,3h1.6",
}
SHAPES = {
    "circle": "M-4,0a4,4 0 1,0 8,0a4,4 0 1,0 -8,0",
    "cross": "M-5,-2h3v-3h4v3h3v4h-3v3h-4v-3h-3z",
    "square": "M-4,-4h8v8h-8z",
    "triangle-up": "M0,-5l5,9h-10z",
    "diamond": "M0,-5l5,5l-5,5l-5,-5z",
}
LEDGER = {
    paint.name: paint
    for paint in (
        Paint("completed", "#1f6cae", "#4f9fe6"),
        Paint("checkpoint", "#1d8a94", "#2f9aa4", "upright"),
        Paint("transition", "#7fd0d6", "#9adfe4", "upright"),
        Paint("failed", "#cc3d26", "#e5573f", "rising"),
        Paint("out_of_memory", "#f0876c", "#f79c85", "rising"),
        Paint("node_failure", "#80170f", "#a82a1e", "rising"),
        Paint("preempted", "#f9c2b3", "#fdd6cc", "rising"),
        Paint("timed_out", "#e09a00", "#d99a0b", "dotted"),
        Paint("cancelled", "#f5d677", "#f7df94", "dotted"),
        Paint("running", "#9a7fca", "#a98fd8", "falling"),
        Paint("unknown", "#5b3c94", "#7555b0", "falling"),
        Paint("uncovered", "#d9cfec", "#40365a", "falling"),
        Paint("idle", "#8f99a3", "#69727c"),
        Paint("stranded", "#bcc4cc", "#4a525b"),
        Paint("unavailable", "#3d464f", "#c3cad1"),
        Paint("reserved", "#6b6455", "#7d7666", "dotted"),
        Paint("off", "#dde1e5", "#2f353c"),
    )
}
WORK, STRANDED, DOWN = LEDGER["completed"], LEDGER["stranded"], LEDGER["unavailable"]
SOME_WORK = Paint("some-work", "#6aa6d8", "#2f6ea6")
DEMAND = Paint("demand", "#bcd8ee", "#25486a")
FAILURE = replace(LEDGER["failed"], texture=None)  # for marks too small for a texture
OURS = Paint("ours", "#00795a", "#45cfa0")
PREDICTED = Paint("predicted", "#9bd3bf", "#2a6e58")
OTHER = Paint("other", "#cfc6b8", "#4d473e")  # a bar that is there to be compared with
# For lines. Only the first has a meaning: the others are for whatever it is compared with.
OURS_LINE = replace(OURS, dash=(1, 0))
SOLID = Paint("solid", "#1c232b", "#e6eaee", dash=(1, 0), shape="cross")
DASHED = Paint("dashed", "#b0307e", "#f08cc6", dash=(6, 3), shape="square")
DOTTED = Paint("dotted", "#7a5c2e", "#cdb083", dash=(2, 2), shape="triangle-up")
SPACED = Paint("spaced", "#66707a", "#9aa4ae", dash=(11, 4), shape="diamond")
GUIDE = replace(SPACED, dash=(1, 0))  # a limit, drawn across a plot
PAINTS = (
    *LEDGER.values(),
    SOME_WORK,
    DEMAND,
    OURS,
    PREDICTED,
    OTHER,
    SOLID,
    DASHED,
    DOTTED,
    SPACED,
)
