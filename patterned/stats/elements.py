"""The periodic table."""

from collections.abc import Iterable

_TABLE = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
    Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu
    Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr
    Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
SYMBOLS = _TABLE.split()
ATOMIC_NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS, 1)}


def element_of(number: int) -> str:
    """The symbol for an atomic number. As in ASE, 0 is the dummy atom X."""
    if not 0 <= number <= len(SYMBOLS):
        raise ValueError(f"no element has the atomic number {number}")
    return SYMBOLS[number - 1] if number else "X"


def is_number(name: str) -> bool:
    """Whether a type has a number for a name, which says nothing about its element."""
    return name.isascii() and name.isdigit()


def by_atomic_number(names: Iterable[str]) -> list[str]:
    """Elements in the table's order, and then other names in the alphabet's."""
    return sorted(names, key=lambda name: (ATOMIC_NUMBERS.get(name, len(SYMBOLS) + 1), name))
