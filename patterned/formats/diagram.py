"""What a drawing of a graph shows, and where. The layout is our own, so it needs no Graphviz."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import PatternedError, brief
from ..grammar import Edge, EdgeLabel, Graph, HRGRule, Node

Formats = Mapping[Any, Sequence[str]]
Points = NDArray[np.float64]

#: Where each hint puts a node, seen from its edge. The y axis points up.
HINTS = {"<": (-1, 0), ">": (1, 0), "^": (0, 1), "_": (0, -1)}
#: The width and height of a character, in points, as are all lengths here.
CHARACTER = 5.25, 12.0
#: Beyond this many shapes, a layout would be slow to find and too dense to read, so they go in rows.
MOST_SHAPES = 400

_LINE, _MOST_LINES = 40, 8
_GAP, _PADDING, _ROUNDS = 26.0, 7.0, 120


class Shape(NamedTuple):
    """A node or an edge of the graph."""

    kind: Literal["node", "external", "terminal", "nonterminal", "arrow", "hidden"]
    text: str

    @property
    def lines(self) -> list[str]:
        return wrapped(self.text, _LINE)

    @property
    def size(self) -> tuple[float, float]:
        lines = self.lines
        height = CHARACTER[1] * len(lines) + _PADDING
        return max(CHARACTER[0] * max(map(len, lines)) + 2 * _PADDING, height), height


class Link(NamedTuple):
    """An attachment, between the shapes with these numbers."""

    edge: int
    node: int
    caption: str
    hint: str | None


class Diagram(NamedTuple):
    """Shapes, and the lines between them."""

    shapes: list[Shape]
    links: list[Link]


class Picture(NamedTuple):
    """A diagram with a centre for each shape, inside a box whose lower left corner is the origin."""

    shapes: list[Shape]
    links: list[Link]
    centres: Points
    size: tuple[float, float]

    def curves(self) -> list[tuple[Link, Points, Points]]:
        """Each visible link, the control point of its quadratic curve, and the place for its caption."""
        bundles: dict[tuple[int, int], list[Link]] = {}
        for link in self.links:
            if self.shapes[link.edge].kind != "hidden":
                bundles.setdefault((link.edge, link.node), []).append(link)
        found = []
        for ends, links in bundles.items():
            start, end = self.centres[list(ends)]
            length = max(float(np.hypot(*(end - start))), 1e-9)
            along = (end - start) / length
            hidden = [(np.array(self.shapes[n].size) / 2 / np.abs(along).clip(1e-9)).min() for n in ends]
            middle = start + along * (length + hidden[0] - hidden[1]) / 2
            for number, link in enumerate(links):
                bend = np.array([-along[1], along[0]]) * 12 * (number - (len(links) - 1) / 2)
                found.append((link, middle + 2 * bend, middle + bend))
        return found


def wrapped(text: str, width: int) -> list[str]:
    """Lines of printable characters. PERPL's names can run to thousands of characters, so the end may be cut."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: 2 * width * _MOST_LINES])
    if len(shown) <= width:
        return [shown]
    return textwrap.wrap(shown, width, max_lines=_MOST_LINES, placeholder=" ...") or [""]


def diagram_of(graph: Graph, formats: Formats | None, lhs: EdgeLabel | None) -> Diagram:
    """External nodes are marked with their captions in the format of `lhs`, or else with their positions."""
    if not isinstance(graph, Graph):
        raise PatternedError(f"a drawing of a graph needs a Graph, not a {type(graph).__name__}")
    if lhs is not None and lhs.type != graph.type:
        raise PatternedError(f"the graph's externals do not have the type of {brief(lhs.name)}")
    numbers = {node: number for number, node in enumerate(graph.nodes())}
    outer = _attachments(lhs, formats) if lhs else [("", None)] * graph.arity
    marks: dict[Node, list[str]] = {}
    for position, (node, (caption, _)) in enumerate(zip(graph.ext, outer, strict=True), 1):
        marks.setdefault(node, []).append(caption or str(position))

    shapes, links = [], []
    for node in numbers:
        text = f"{node.id}: {node.label.name}" if node.persist_id else node.label.name
        shapes.append(Shape("external", f"({','.join(marks[node])}) {text}") if node in marks else Shape("node", text))
    for edge in graph.edges():
        for node, (caption, hint) in zip(edge.nodes, _attachments(edge.label, formats), strict=True):
            links.append(Link(len(shapes), numbers[node], caption, hint))
        shapes.append(Shape("terminal" if edge.label.is_terminal else "nonterminal", edge.label.name))
    if hinted := [(node, hint) for node, (_, hint) in zip(graph.ext, outer, strict=True) if hint]:
        links += [Link(len(shapes), numbers[node], "", hint) for node, hint in hinted]
        shapes.append(Shape("hidden", ""))
    return Diagram(shapes, links)


def graph_picture(graph: Graph, formats: Formats | None = None, lhs: EdgeLabel | None = None) -> Picture:
    shapes, links = diagram_of(graph, formats, lhs)
    if not shapes:
        return Picture([], [], np.zeros((0, 2)), (_GAP, _GAP))
    sizes = np.array([shape.size for shape in shapes])
    centres = _arranged(sizes, links) if len(shapes) <= MOST_SHAPES else _in_rows(sizes)
    centres = centres - (centres - sizes / 2).min(0)
    width, height = (centres + sizes / 2).max(0).tolist()
    return Picture(shapes, links, centres, (width, height))


def rule_picture(rule: HRGRule, formats: Formats | None = None) -> Picture:
    """The left side, an arrow and the right side, in a row."""
    left = Graph()
    left.ext = rule.rhs.ext
    left.add_edge(Edge(rule.lhs, left.ext))
    arrow = Picture([Shape("arrow", "")], [], np.array([[_GAP, 0.0]]), (2 * _GAP, 0.0))
    parts = [graph_picture(left, formats, rule.lhs), arrow, graph_picture(rule.rhs, formats, rule.lhs)]
    shapes: list[Shape] = []
    links: list[Link] = []
    centres, width, height = [], 0.0, max(part.size[1] for part in parts)
    for part in parts:
        links += [link._replace(edge=link.edge + len(shapes), node=link.node + len(shapes)) for link in part.links]
        shapes += part.shapes
        centres.append(part.centres + (width, (height - part.size[1]) / 2))
        width += part.size[0]
    return Picture(shapes, links, np.concatenate(centres), (width, height))


def _attachments(label: EdgeLabel, formats: Formats | None) -> list[tuple[str, str | None]]:
    """The caption and the hint of each attachment. Without a format, several attachments are numbered."""
    given = (formats or {}).get(label.name, (formats or {}).get(label))
    if given is None:
        return [(str(position + 1) if label.arity > 1 else "", None) for position in range(label.arity)]
    if isinstance(given, str) or len(given) != label.arity or not all(isinstance(text, str) for text in given):
        raise PatternedError(
            f"the format of {brief(label.name)} must list a caption for each of its {label.arity} attachments, "
            f"not {brief(given)}"
        )
    return [(text[1:], text[0]) if text[:1] in HINTS else (text, None) for text in given]


def _in_rows(sizes: Points) -> Points:
    rows, columns = np.divmod(np.arange(len(sizes)), int(len(sizes) ** 0.5))
    return np.column_stack([columns, -rows]) * (sizes.max(0) + _GAP)


def _arranged(sizes: Points, links: Sequence[Link]) -> Points:
    """Stress majorization: distances on the page approach distances in the graph, and hints fix directions."""
    count, radii = len(sizes), (0.7 * sizes[:, 0] + 0.3 * sizes[:, 1]) / 2
    if count == 1:
        return np.zeros((1, 2))
    touching = radii[:, None] + radii + _GAP
    distances = np.where(np.eye(count), 0, np.inf)
    for edge, node, caption, _ in links:
        distances[edge, node] = distances[node, edge] = touching[edge, node] + 3 * min(len(caption), _LINE)
    for via in range(count):
        np.minimum(distances, distances[:, via, None] + distances[via], out=distances)
    apart = np.isinf(distances)
    distances[apart] = (touching + distances[~apart].max() / 2)[apart]

    weights = np.where(np.eye(count), 0, distances.clip(1) ** -2)
    fixed, directions = np.zeros((count, count, 1), bool), np.zeros((count, count, 2))
    for edge, node, _, hint in links:
        if hint:
            directions[node, edge], directions[edge, node] = HINTS[hint], np.negative(HINTS[hint])
            fixed[node, edge] = fixed[edge, node] = True
    weights *= 1 + 20 * fixed[..., 0]
    inverse = np.linalg.pinv(np.diag(weights.sum(1)) - weights, hermitian=True)

    def relaxed(centres: Points) -> tuple[float, Points]:
        for _ in range(_ROUNDS):
            offsets = centres[:, None] - centres
            units = np.where(fixed, directions, offsets / np.linalg.norm(offsets, axis=2, keepdims=True).clip(1e-9))
            before, centres = centres, inverse @ np.einsum("ij,ijk->ik", weights * distances, units)
            if np.abs(centres - before).max() < 0.01:
                break
        return float((weights[..., None] * (offsets - distances[..., None] * units) ** 2).sum()), centres

    # Classical scaling gives a good start, with the long side level. Noise parts the shapes that it leaves together.
    centring, noise = np.eye(count) - 1 / count, np.random.default_rng(0)
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    start = (vectors * values.clip(0) ** 0.5)[:, :-3:-1]
    start *= np.where(start[0] * (1, -1) > 0, -1, 1)
    tries = [
        relaxed(start + noise.normal(0, spread, start.shape)) for spread in (0.2, 40, 80)[: 3 if count < 60 else 1]
    ]
    least = min(stress for stress, _ in tries)
    return _without_overlaps(next(centres for stress, centres in tries if stress <= 1.05 * least + 0.01), sizes)


def _without_overlaps(centres: Points, sizes: Points) -> Points:
    """Push overlapping shapes apart, along the axis on which they overlap least."""
    room, order = (sizes[:, None] + sizes) / 2 + _GAP / 2, np.arange(len(sizes))
    for _ in range(_ROUNDS):
        offsets = centres[:, None] - centres + 1e-6 * (order[:, None] - order)[..., None]
        depth = room - np.abs(offsets)
        depth[order, order] = 0
        pushed = (depth.min(2, keepdims=True) > 1) & (depth <= depth[..., ::-1])
        if not pushed.any():
            break
        centres = centres + (pushed * np.sign(offsets) * depth).sum(1) / 2
    return centres
