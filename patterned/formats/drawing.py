"""Drawings in dot, TikZ and SVG. Each language gets names escaped in its own way, so that they stay text."""

from __future__ import annotations

import html
import string
import unicodedata
from collections.abc import Iterator
from typing import Any

from ..errors import PatternedError, import_extra
from ..grammar import HRG, EdgeLabel, Graph, HRGRule
from .diagram import CHARACTER, MOST_SHAPES, Formats, Picture, diagram_of, graph_picture, rule_picture, wrapped

# How grey each kind of shape is, from 0 to 100.
_SHADES = {"node": 0, "external": 25, "terminal": 10, "nonterminal": 0}
_ROUND = "node", "external"
_CAPTION, _DOT_LINE = 40, 160
_NOTEBOOK_RULES = 30
# TeX's lengths end at 16,384 points.
_LARGEST_PAGE = 8000

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LATEX = (
    {c: f"\\{c}" for c in "#$%&_{}"}
    | {c: f"$\\{name}$" for c, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", " ": r"\ ", "`": "{}`"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030c\u0327", "`'^~=\"vc", strict=True))


def graph_to_dot(g: Graph, factor_formats: Formats | None = None, lhs: EdgeLabel | None = None) -> Any:
    """A graph as a `pydot.Dot`.

    `factor_formats` gives, for a label's name, a caption for each attachment. One of `< > ^ _` in front of
    a caption asks for that node to be left of, right of, above or below the edge. If the graph is the right
    side of a rule, the format of `lhs` applies to its external nodes.
    """
    pydot = import_extra("pydot", "draw")
    shapes, links = diagram_of(g, factor_formats, lhs)
    dot = pydot.Dot(graph_type="graph", rankdir="LR")
    for number, (kind, text) in enumerate(shapes):
        style = {"style": "invis", "shape": "point"}
        if kind != "hidden":
            style = {"style": "filled", "shape": "ellipse" if kind in _ROUND else "box"}
            style |= {"fillcolor": f"gray{100 - _SHADES[kind]}", "penwidth": "2" if kind == "nonterminal" else "1"}
        dot.add_node(pydot.Node(f"v{number}", label=_dot_text(text), height="0.3", width="0.3", **style))
    for edge, node, caption, hint in links:
        # Ranks run from left to right, and within a rank dot puts a line's first end on top.
        ends = [f"v{n}" for n in ((node, edge) if hint in ("<", "^") else (edge, node))]
        style = {"style": "invis"} if shapes[edge].kind == "hidden" else {}
        style |= {"minlen": "0"} if hint in ("^", "_") else {}
        style |= {"label": _dot_text(caption), "fontsize": "9"} if caption else {}
        dot.add_edge(pydot.Edge(*ends, **style))
    return dot


def graph_to_tikz(g: Graph, factor_formats: Formats | None = None, lhs: EdgeLabel | None = None) -> str:
    """A graph as a TikZ picture, which needs no TikZ library. The arguments are those of `graph_to_dot`."""
    return "\n".join(_tikz_lines(graph_picture(g, factor_formats, lhs))) + "\n"


def hrg_to_tikz(g: HRG, factor_formats: Formats | None = None) -> str:
    """A LaTeX document with one page for each rule. `factor_formats` is as in `graph_to_dot`."""
    if not isinstance(g, HRG):
        raise PatternedError(f"hrg_to_tikz needs a grammar, not a {type(g).__name__}; see graph_to_tikz")
    pages = [line for rule in g.all_rules() for line in _tikz_lines(rule_picture(rule, factor_formats))]
    return "\n".join(
        [r"\documentclass[tikz,border=6pt]{standalone}", r"\begin{document}", *pages, r"\end{document}", ""]
    )


def notebook_svg(shown: Graph | HRGRule | HRG) -> str | None:
    """What a notebook shows for a graph, a rule or a grammar's first rules; None if it is too large to draw."""
    rules = shown.all_rules() if isinstance(shown, HRG) else [shown] if isinstance(shown, HRGRule) else []
    rules, left_out = rules[:_NOTEBOOK_RULES], len(rules) - _NOTEBOOK_RULES
    graphs = [shown] if isinstance(shown, Graph) else [rule.rhs for rule in rules]
    if not graphs or any(len(graph.nodes()) + len(graph.edges()) > MOST_SHAPES for graph in graphs):
        return None
    pictures = [graph_picture(shown)] if isinstance(shown, Graph) else list(map(rule_picture, rules))
    elements: list[str] = []
    width, bottom = 16 + max(picture.size[0] for picture in pictures), -16.0
    for picture in pictures:
        bottom += picture.size[1] + 24
        elements += _svg_elements(picture, bottom)
    if left_out > 0:
        bottom += 24
        elements.append(_svg_text([f"and {left_out:,} more rules"], width / 2, bottom))
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}pt" height="{bottom + 8:.0f}pt" '
        f'viewBox="0 0 {width:.0f} {bottom + 8:.0f}" font-family="monospace" font-size="8.7" text-anchor="middle">',
        '<rect width="100%" height="100%" fill="white"/>', *elements, "</svg>",
    ])  # fmt: skip


def _dot_text(text: str) -> str:
    lines = [x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in wrapped(text, _DOT_LINE)]
    return '"' + "\\n".join(lines) + '"'


def _latex_text(text: str) -> str:
    """Text in ASCII. A character that every LaTeX cannot be trusted to have is shown as its code point."""

    def escaped(character: str) -> str:
        if character in _LATEX or character.isascii():
            return _LATEX.get(character, character)
        parts = unicodedata.normalize("NFD", character)
        if parts[0] in string.ascii_letters and parts[1:] in _ACCENTS:
            return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
        return f"{{\\tiny U+{ord(character):04X}}}"

    return "{" + "".join(map(escaped, text)) + "}"


def _tikz_lines(picture: Picture) -> Iterator[str]:
    scale = min(1.0, _LARGEST_PAGE / max(picture.size))

    def at(point: Any) -> str:
        return f"({scale * point[0]:.1f}pt,{scale * point[1]:.1f}pt)"

    yield rf"\begin{{tikzpicture}}[every node/.style={{font=\ttfamily,align=center,scale={scale:.3f}}}]"
    curves = picture.curves()
    for link, control, _ in curves:
        start, end = picture.centres[[link.edge, link.node]]
        controls = f"{at((start + 2 * control) / 3)} and {at((end + 2 * control) / 3)}"
        yield rf"\draw {at(start)} .. controls {controls} .. {at(end)};"
    for link, _, place in curves:
        if link.caption:
            text = _latex_text(wrapped(link.caption, _CAPTION)[0])
            yield rf"\node[fill=white,inner sep=1pt,font=\scriptsize\ttfamily] at {at(place)} {text};"
    for shape, centre in zip(picture.shapes, picture.centres, strict=True):
        if shape.kind == "arrow":
            yield rf"\draw[->,thick] {at(centre - (12, 0))} -- {at(centre + (12, 0))};"
        elif shape.kind != "hidden":
            outline = "rounded corners=9pt" if shape.kind in _ROUND else "very thick" * (shape.kind == "nonterminal")
            size = f"minimum width={shape.size[0]:.0f}pt,minimum height={shape.size[1]:.0f}pt"
            style = ",".join(filter(None, ["draw", outline, f"fill=black!{_SHADES[shape.kind]}", size]))
            text = r"\\".join(map(_latex_text, shape.lines))
            yield rf"\node[{style}] at {at(centre)} {{{text}}};"
    yield r"\end{tikzpicture}"


def _svg_elements(picture: Picture, bottom: float) -> Iterator[str]:
    def at(point: Any) -> tuple[float, float]:
        return round(8 + float(point[0]), 1), round(bottom - float(point[1]), 1)

    curves = picture.curves()
    for link, control, _ in curves:
        numbers = (*at(picture.centres[link.edge]), *at(control), *at(picture.centres[link.node]))
        yield '<path d="M{} {} Q{} {} {} {}" fill="none" stroke="black" stroke-width="0.6"/>'.format(*numbers)
    for link, _, place in curves:
        if link.caption:
            (x, y), width = at(place), CHARACTER[0] * len(link.caption) + 2
            yield f'<rect x="{x - width / 2:.1f}" y="{y - 5:.1f}" width="{width}" height="10" fill="white"/>'
            yield _svg_text([link.caption], x, y)
    for shape, centre in zip(picture.shapes, picture.centres, strict=True):
        (x, y), (width, height) = at(centre), shape.size
        if shape.kind == "arrow":
            yield f'<path d="M{x - 12:.1f} {y} h24 m-5 -4 l5 4 l-5 4" fill="none" stroke="black"/>'
        elif shape.kind != "hidden":
            grey = 255 - 255 * _SHADES[shape.kind] // 100
            yield (
                f'<rect x="{x - width / 2:.1f}" y="{y - height / 2:.1f}" width="{width}" height="{height}" '
                f'rx="{9 * (shape.kind in _ROUND)}" fill="rgb({grey},{grey},{grey})" stroke="black" '
                f'stroke-width="{1.4 if shape.kind == "nonterminal" else 0.6}"/>'
            )
            yield _svg_text(shape.lines, x, y)


def _svg_text(lines: list[str], x: float, y: float) -> str:
    top = y + 3 - CHARACTER[1] * (len(lines) - 1) / 2
    return "".join(
        f'<text x="{x:.1f}" y="{top + CHARACTER[1] * number:.1f}">{html.escape(line)}</text>'
        for number, line in enumerate(lines)
    )
