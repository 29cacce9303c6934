"""Semi-naive joins of relations whose rows are packed into integers. Each row is a cell, numbered on arrival."""

from typing import NamedTuple

from .tiers import Ints, Kernel

NONE = -1
#: What `Store.used` counts.
CELLS, ENTRIES, PRODUCTS, SLOTS = range(4)
#: A slot of the hash table holds a tag, a key and a value. The tag is 0 while it is free.
SLOT_WIDTH = 3
# 2⁶⁴ over the golden ratio, as a signed number.
_SCATTER = -7046029254386353131


class Sides(NamedTuple):
    """Some joins. Sides 2j and 2j + 1 belong to join j, and the first of them is indexed first."""

    relations: Ints
    results: Ints
    #: The last cell that each has taken in, and whether it must remember its cells for the other side.
    cursors: Ints
    is_indexed: Ints
    #: The moves from `move_starts[2s]` make side s's key, and those from `move_starts[2s + 1]` its part of the result.
    move_starts: Ints
    masks: Ints
    shifts: Ints


class Store(NamedTuple):
    used: Ints
    #: By relation: the ends of the linked list of its cells, and their number.
    heads: Ints
    tails: Ints
    counts: Ints
    #: By cell.
    rows: Ints
    relations: Ints
    next_cells: Ints
    #: By entry of an index, which is a linked list for each key.
    entry_cells: Ints
    entry_parts: Ints
    next_entries: Ints
    list_lengths: Ints
    #: By product: the side that found it, its result, that side's cell, and the other's.
    finders: Ints
    outs: Ints
    firsts: Ints
    seconds: Ints
    #: A relation's rows are under its number plus 1, and a side's keys under minus its number, less 1.
    table: Ints


@Kernel
def saturate(sides: Sides, first_side: int, store: Store) -> int:
    """Run the joins until none has a new cell, and return 0. If room runs out, return how much more is needed."""
    used, is_moving = store.used, True
    while is_moving:
        is_moving = False
        for side in range(len(sides.cursors)):
            cell = _next_cell(sides, side, store)
            while cell != NONE:
                key, part = _moved(sides, 2 * side, store.rows[cell]), _moved(sides, 2 * side + 1, store.rows[cell])
                entry = _partners(store, first_side + (side ^ 1), key)
                needed = 1 if entry == NONE else 1 + store.list_lengths[entry]
                if not _has_room(store, needed):
                    return needed
                while entry != NONE:
                    product = used[PRODUCTS]
                    store.outs[product] = _cell_of(store, sides.results[side], part + store.entry_parts[entry])
                    store.finders[product], store.firsts[product] = first_side + side, cell
                    store.seconds[product], entry = store.entry_cells[entry], store.next_entries[entry]
                    used[PRODUCTS] += 1
                if sides.is_indexed[side]:
                    _index(store, first_side + side, key, cell, part)
                sides.cursors[side], cell, is_moving = cell, store.next_cells[cell], True
    return 0


@Kernel
def count_pending(sides: Sides, first_side: int, store: Store) -> int:
    """How many products the cells that are there already will give, at least."""
    total = 0
    for side in range(len(sides.cursors)):
        cell = _next_cell(sides, side, store)
        while cell != NONE:
            entry = _partners(store, first_side + (side ^ 1), _moved(sides, 2 * side, store.rows[cell]))
            total, cell = total + (0 if entry == NONE else store.list_lengths[entry]), store.next_cells[cell]
    return total


@Kernel
def rehash(old: Ints, new: Ints) -> None:
    for number in range(len(old) // SLOT_WIDTH):
        tag, key = old[SLOT_WIDTH * number], old[SLOT_WIDTH * number + 1]
        if tag:
            slot = _find(new, tag, key)
            new[slot], new[slot + 1], new[slot + 2] = tag, key, old[SLOT_WIDTH * number + 2]


def _next_cell(sides: Sides, side: int, store: Store) -> int:
    return store.heads[sides.relations[side]] if sides.cursors[side] == NONE else store.next_cells[sides.cursors[side]]


def _moved(sides: Sides, number: int, row: int) -> int:
    result = 0
    for move in range(sides.move_starts[number], sides.move_starts[number + 1]):
        bits, shift = row & sides.masks[move], sides.shifts[move]
        result += bits << shift if shift >= 0 else bits >> -shift
    return result


def _has_room(store: Store, needed: int) -> bool:
    used = store.used
    return (
        used[CELLS] + needed <= len(store.rows)
        and used[ENTRIES] < len(store.entry_cells)
        and used[PRODUCTS] + needed <= len(store.outs)
        and 2 * SLOT_WIDTH * (used[SLOTS] + needed) <= len(store.table)
    )


def _find(table: Ints, tag: int, key: int) -> int:
    """The slot that holds a key, or the free one where it belongs. The number of slots is a power of two."""
    mask = len(table) // SLOT_WIDTH - 1
    number = ((key ^ (key >> 29)) + tag * _SCATTER) * _SCATTER >> 32 & mask
    while table[SLOT_WIDTH * number] and (table[SLOT_WIDTH * number] != tag or table[SLOT_WIDTH * number + 1] != key):
        number = (number + 1) & mask
    return SLOT_WIDTH * number


def _claim(store: Store, tag: int, key: int) -> int:
    """The place of a key's value, which is `NONE` if the key is new."""
    slot = _find(store.table, tag, key)
    if not store.table[slot]:
        store.table[slot], store.table[slot + 1], store.table[slot + 2] = tag, key, NONE
        store.used[SLOTS] += 1
    return slot + 2


def _partners(store: Store, side: int, key: int) -> int:
    slot = _find(store.table, -side - 1, key)
    return store.table[slot + 2] if store.table[slot] else NONE


def _index(store: Store, side: int, key: int, cell: int, part: int) -> None:
    place, entry = _claim(store, -side - 1, key), store.used[ENTRIES]
    after = store.table[place]
    store.entry_cells[entry], store.entry_parts[entry], store.next_entries[entry] = cell, part, after
    store.list_lengths[entry] = 1 if after == NONE else 1 + store.list_lengths[after]
    store.table[place], store.used[ENTRIES] = entry, entry + 1


def _cell_of(store: Store, relation: int, row: int) -> int:
    place = _claim(store, relation + 1, row)
    if store.table[place] == NONE:
        store.table[place] = cell = store.used[CELLS]
        store.rows[cell], store.relations[cell], store.next_cells[cell] = row, relation, NONE
        if store.counts[relation]:
            store.next_cells[store.tails[relation]] = cell
        else:
            store.heads[relation] = cell
        store.tails[relation], store.used[CELLS] = cell, cell + 1
        store.counts[relation] += 1
    return store.table[place]


@Kernel
def list_cells(store: Store, relation: int, cells: Ints) -> None:
    cell = store.heads[relation]
    for place in range(len(cells)):
        cells[place], cell = cell, store.next_cells[cell]
