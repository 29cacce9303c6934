"""Reading the notation."""

from __future__ import annotations

from ..errors import FormatError
from ..limits import MAX_INDEX_DIGITS, MAX_OPERATIONS
from ..rules import Aggregator
from .braces import read_braces
from .tokens import Token, Tokens
from .tree import (
    ALWAYS,
    Atom,
    Clause,
    Comparison,
    Group,
    Junction,
    Line,
    Mention,
    Name,
    Operation,
    Part,
    Sum,
    Text,
    atoms_in,
)

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
#: What someone who wrote a word in the wrong place probably wants.
_MENDS = {
    "=": "a rule has '+=', '*=', 'max=' or 'min=', and a condition compares with '=='",
    "-=": "a rule cannot subtract; add a negative weight, as in X += {-a}",
    "-": "a semiring has no subtraction; put the arithmetic in braces, as in {1 - p}",
    "/": "a semiring has no division; put the arithmetic in braces, as in {a / b}, or divide an index with '//'",
    "//": "only an index has '//'; divide weights in braces, as in {a / b}",
    "%": "only an index has a remainder; work that of a weight out beforehand, and give it as a tensor",
    **dict.fromkeys(
        ["^", "**"],
        "a weight has powers in braces, as in {x[i]**2}; an index has only +, -, *, //, % and abs, "
        "so look anything else up in a table, as in flipped[s,j]",
    ),
    "{": "braces are a factor, which is joined to others by '*'",
    "(": "indices go in square brackets, functions in braces as in {exp(x[i])}, and factors are joined by '*'",
    ":": "there are no slices; an index that is not on the left is summed over",
    "or": "a condition starts with 'if', and alternative products are joined by '+'",
    "not": "'not' stands before a whole comparison, as in 'if not i == j'",
    "&": "join conditions with 'and'",
    "|": "join conditions with 'or', and write abs(i-j) for a distance",
    **dict.fromkeys("!~", "negate a condition with 'not'"),
    "for": "each variable runs over its axes by itself; restrict it with 'if'",
    "where": "a condition starts with 'if'",
    "else": "write a second line with the opposite condition",
}


def read(text: str) -> Text:
    tokens, parsed = Tokens(text), Text([], [])
    while tokens.peek().kind != "stop":
        if tokens.peek().word == "shape" and tokens.peek(1).kind == "name" and tokens.peek(2).kind != "=":
            tokens.accept("name")
            parsed.shapes.append(_mention(tokens))
            while tokens.accept(","):
                parsed.shapes.append(_mention(tokens))
            _expect(tokens, "end", "',' or the end of the line")
        else:
            parsed.lines.append(_line(tokens))
    if not parsed.lines:
        raise parsed.shapes[0].place.error("the grammar has no rules; add one, such as X[i] += move[i,j] * X[j]")
    return parsed


def _line(tokens: Tokens) -> Line:
    lhs, aggregator, body = _mention(tokens), _aggregator(tokens), _group(tokens)
    if not tokens.accept_word("if"):
        _expect(tokens, "end", "'*', '+', 'if' or the end of the line")
        return Line(lhs, aggregator, body, ALWAYS)
    condition = _condition(tokens)
    _expect(tokens, "end", "a comparison, 'and', 'or' or the end of the line")
    return Line(lhs, aggregator, body, condition)


def _aggregator(tokens: Tokens) -> Aggregator:
    if sign := tokens.accept("+=", "*="):
        return "+" if sign.kind == "+=" else "*"
    if word := tokens.accept_word("max") or tokens.accept_word("min"):
        _expect(tokens, "=", f"'=' after {word.word!r}")
        return "max" if word.word == "max" else "min"
    raise _unexpected(tokens, "'+=', '*=', 'max=' or 'min='")


def _group(tokens: Tokens) -> Group:
    place, products = tokens.peek().place, [[_part(tokens)]]
    while sign := tokens.accept("+", "*"):
        if sign.kind == "+":
            products.append([])
        products[-1].append(_part(tokens))
    return Group(tuple(map(tuple, products)), place)


def _part(tokens: Tokens) -> Part:
    place = tokens.peek().place
    if tokens.opens("("):
        group = _group(tokens)
        _expect(tokens, ")", "'*', '+' or ')'")
        return group._replace(place=place)
    if tokens.peek().kind == "{":
        return read_braces(tokens, _mention)
    minus = tokens.peek(1).kind == "number" and tokens.accept("-")
    if number := tokens.accept("number"):
        return Mention("-" * bool(minus) + number.word, (), place)
    return _mention(tokens)


def _mention(tokens: Tokens) -> Mention:
    place = tokens.peek().place
    name, indices = _expect(tokens, "name", "the name of a tensor"), []
    if tokens.opens("[") and not tokens.accept("]"):
        indices.append(_sum(tokens))
        while tokens.accept(","):
            indices.append(_sum(tokens))
        _expect(tokens, "]", "',' or ']'")
    return Mention(name, tuple(indices), place)


def _condition(tokens: Tokens) -> Clause:
    alternatives = [[_literal(tokens)]]
    while word := tokens.accept_word("and") or tokens.accept_word("or"):
        tokens.continue_line()
        if word.word == "or":
            alternatives.append([])
        alternatives[-1].append(_literal(tokens))
    return Junction("or", tuple(Junction("and", tuple(clauses)) for clauses in alternatives))


def _literal(tokens: Tokens) -> Clause:
    """A chain or a condition in parentheses, perhaps negated."""
    is_negated = False
    while tokens.peek(1).kind in ("name", "number", "(", "-") and tokens.accept_word("not"):
        is_negated = not is_negated
    if tokens.peek().kind == "(" and any(map(_is_logical, tokens.enclosed())) and tokens.opens("("):
        clause = _condition(tokens)
        _expect(tokens, ")", "a comparison, 'and', 'or' or ')'")
    else:
        clause = _chain(tokens)
    return _negated(clause) if is_negated else clause


def _is_logical(token: Token) -> bool:
    return token.word in (*_OPPOSITES, "=", "and", "or", "not")


def _negated(clause: Clause) -> Clause:
    if isinstance(clause, Comparison):
        return clause._replace(operator=_OPPOSITES[clause.operator])
    return Junction("or" if clause.word == "and" else "and", tuple(map(_negated, clause.clauses)))


def _chain(tokens: Tokens) -> Clause:
    """`a < b <= c` as two comparisons, or a look-up or a remainder alone as a comparison with 0."""
    left, comparisons = _sum(tokens), []
    while operator := tokens.accept(*_OPPOSITES):
        comparisons.append(Comparison(left, operator.kind, left := _sum(tokens)))
    if comparisons:
        return Junction("and", tuple(comparisons))
    if left.offset or len(left.terms) != 1 or isinstance(left.terms[0][0], Name):
        raise _unexpected(tokens, "a comparison such as '<' or '=='")
    return Comparison(left, "!=", Sum(0, (), left.place))


def _sum(tokens: Tokens) -> Sum:
    place, first = tokens.peek().place, _term(tokens)
    offset, terms, is_literal = first.offset, list[tuple[Atom, int]](first.terms), first.is_literal
    while sign := tokens.accept("+", "-"):
        term = _term(tokens).scaled(-1 if sign.kind == "-" else 1)
        offset, is_literal = offset + term.offset, False
        terms += term.terms
    return Sum(offset, tuple(terms), place, is_literal)


def _term(tokens: Tokens) -> Sum:
    """As in Python, a sign binds more tightly than `//`."""
    term = _signed(tokens)
    while operator := tokens.accept("*", "//", "%"):
        other = _signed(tokens)
        if operator.kind == "*" and not (term.terms and other.terms):
            term = (other.scaled(term.offset) if other.terms else term.scaled(other.offset))._replace(is_literal=False)
        else:
            term = Sum.of(Operation(operator.kind, (term, other), operator.place), term.place)
            if sum(isinstance(atom, Operation) for atom in atoms_in([term])) > MAX_OPERATIONS:
                raise operator.place.error(f"this has more than {MAX_OPERATIONS} operations; look it up in a table")
    return term


def _signed(tokens: Tokens) -> Sum:
    place, sign = tokens.peek().place, tokens.accept("+", "-")
    return _index_atom(tokens).scaled(-1 if sign and sign.kind == "-" else 1)._replace(place=place)


def _index_atom(tokens: Tokens) -> Sum:
    kind, word, place = tokens.peek()
    is_abs = tokens.peek(1).kind == "(" and tokens.accept_word("abs")
    if tokens.opens("("):
        inner = _sum(tokens)
        _expect(tokens, ")", "'+', '-' or ')'")
        return Sum.of(Operation("abs", (inner,), place)) if is_abs else inner._replace(is_literal=False)
    if kind == "name" and tokens.peek(1).kind == "[":
        return Sum.of(_mention(tokens))
    if tokens.accept("name"):
        return Sum.of(Name(word, place))
    _expect(tokens, "number", "an index such as i, i+1, word[i], 0 or -1")
    if not word.isdecimal() or len(word) > MAX_INDEX_DIGITS:
        raise place.error(f"an index must be a whole number of at most {MAX_INDEX_DIGITS} digits, not {word[:30]}")
    return Sum(int(word), (), place, is_literal=True)


def _expect(tokens: Tokens, kind: str, description: str) -> str:
    if (token := tokens.accept(kind)) is None:
        raise _unexpected(tokens, description)
    return token.word


def _unexpected(tokens: Tokens, description: str) -> FormatError:
    return tokens.unexpected(description, _MENDS.get(tokens.peek().word, ""))
