"""The fit of one bias per type, from sums whose size does not depend on the number of frames."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import tolerances
from ..errors import PatternedError, PatternedWarning, brief
from .counts import BadRow, as_numbers, read_counts, read_labels
from .elements import by_atomic_number
from .gram import BLOCK_FRAMES, Gram, label_gram
from .least_squares import fit_biases, mean_and_std, triangular_factor
from .sums import FrameSums


class RankWarning(PatternedWarning):
    """The data does not determine some types' biases: it cannot separate them, or no fitted frame has them."""


class Outlier(NamedTuple):
    """A frame that a fit predicts badly. The residual is its label less the prediction."""

    source: str
    position: int
    residual: float


@dataclass(frozen=True, eq=False)
class Fit:
    """One bias for each type, and how far the labels scatter about their prediction."""

    #: Of shape (types, *label's shape). It is NaN for a type that only frames left out of the fit may have.
    bias: np.ndarray
    #: Of the label's shape; a per-atom fit has one for each type, like `bias`.
    std: np.ndarray
    #: The types that have at least one atom: names by atomic number, or without a type map their indices.
    observed: list[Any]
    #: How many independent combinations of biases the data determined.
    rank: int
    frames: int
    type_map: list[str] | None = None
    #: The frames with the largest residuals, from the worst, if a scanner was asked for them.
    outliers: Sequence[Outlier] = ()
    #: The indices of the types that have no bias: none was fitted, assigned or kept, and they are not excluded.
    undetermined: Sequence[int] = ()


class ReduStatAccumulator:
    """Fits labels ≈ counts · bias over any number of frames, in constant memory.

    Frames with integer counts are summed without rounding, so the fit has the same bits for any
    order, batch size or sharding. With `intensive`, labels are means over atoms and not totals. Atoms
    of the types in `exclude` are not counted. With `type_blind`, all types share one bias. With a
    `type_map`, types may be given by name.
    """

    def __init__(
        self,
        ntypes: int,
        intensive: bool = False,
        exclude: Iterable[int | str] = (),
        *,
        type_blind: bool = False,
        type_map: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(ntypes, int | np.integer) or ntypes < 0:
            raise PatternedError(f"ntypes must be a number of types, not {brief(ntypes)}")
        self.ntypes, self.intensive, self.type_blind = int(ntypes), bool(intensive), bool(type_blind)
        self.type_map = None if type_map is None else list(type_map)
        if self.type_map is not None and not len(set(self.type_map)) == len(self.type_map) == ntypes:
            raise PatternedError(f"the type map needs {ntypes} different names, not {brief(self.type_map, 200)}")
        self.exclude = sorted({self._index(x, "exclude") for x in ([exclude] if isinstance(exclude, str) else exclude)})
        #: The shape of one label, once there has been one.
        self.label_shape: tuple[int, ...] | None = None
        self._frames = self._atom_frames = 0
        # Excluded types are summed too, and dropped when solving; that is how they count as observed.
        self._sums: FrameSums | None = None
        self._atoms: dict[int, Gram] = {}

    @property
    def frames(self) -> int:
        """The number of frames added."""
        return max(self._frames, self._atom_frames)

    @property
    def observed(self) -> list[Any]:
        """The types that have had at least one atom, as in `Fit.observed`."""
        squares = self._sums.gram().numerators.diagonal()[: self.ntypes] if self._sums else np.zeros(0)
        types = sorted({*np.flatnonzero(squares).tolist(), *self._atoms})
        return types if self.type_map is None else by_atomic_number(self.type_map[t] for t in types)

    def add(self, counts: Any, labels: Any, prediction: Any = None) -> None:
        """Add frames: labels of shape (frames, ...), and counts (frames, types), or (types,) if all are alike.

        Counts may be an array, a tensor or a `PatternedTensor`. A `prediction` is subtracted from the
        labels first. A batch that is refused changes nothing.
        """
        labels = _difference(labels, prediction)
        shape, frames = labels.shape[1:], len(labels)
        listed = read_counts(counts, self.ntypes, frames)
        if not frames:
            return
        self._check_shape(shape)
        labels, totals = labels.reshape(frames, -1), None
        if self.intensive != self.type_blind:
            totals = listed.totals(self.exclude)
            if not totals.all():
                fit = "an intensive" if self.intensive else "a type-blind"
                raise BadRow(int(totals.argmin()), f"it has no counted atoms, and {fit} fit divides by their number")
            if self.type_blind:
                with np.errstate(over="ignore"):
                    labels, totals = read_labels(labels / totals[:, None], "labels per atom"), None
        self._sums_for(shape).add(listed, labels, totals)
        self._frames += frames

    def add_atoms(self, types: Any, labels: Any, prediction: Any = None) -> None:
        """Add per-atom labels (frames, atoms, ...), with types (frames, atoms) that are -1 for padding.

        One frame may come without its first axis. A type with such labels gets their mean and std, and
        the fit to the frames of `add`, if there are any, serves the other types.
        """
        types, values = as_numbers(types, "types"), as_numbers(labels, "labels")
        if types.ndim not in (1, 2) or values.shape[: types.ndim] != types.shape:
            raise PatternedError(f"types of shape {types.shape} do not go with labels of shape {values.shape}")
        if types.size and (types.dtype.kind not in "iu" or not -1 <= types.min() <= types.max() < self.ntypes):
            raise PatternedError(f"types must be integers from -1 to {self.ntypes - 1}")
        shape, real = values.shape[types.ndim :], types >= 0
        if prediction is not None and (prediction := as_numbers(prediction, "predictions")).shape != values.shape:
            raise PatternedError(f"predictions have shape {prediction.shape}, and labels {values.shape}")
        try:
            values = _difference(values[real], None if prediction is None else prediction[real])
        except BadRow as error:
            raise BadRow(int(np.nonzero(np.atleast_2d(real))[0][error.row]), error.problem) from None
        if not len(values):
            return
        self._check_shape(shape)
        self._sums_for(shape)
        for number in np.unique(types[real]).tolist():
            own = values.reshape(len(values), -1)[types[real] == number]
            for start in range(0, len(own), BLOCK_FRAMES):
                self._add_atom_sums(number, label_gram(own[start : start + BLOCK_FRAMES]))
        self._atom_frames += len(np.atleast_2d(types))

    def merge(self, other: ReduStatAccumulator) -> ReduStatAccumulator:
        """Add the frames of an accumulator with the same options, and return this one."""
        for option in "ntypes", "type_map", "intensive", "exclude", "type_blind":
            if (ours := getattr(self, option)) != (theirs := getattr(other, option)):
                raise PatternedError(f"cannot merge accumulators with {option} {brief(ours)} and {brief(theirs)}")
        self._absorb(other, range(self.ntypes))
        return self

    def with_type_map(self, type_map: Sequence[str]) -> ReduStatAccumulator:
        """A copy over other names, which must include those observed. Excluded names stay excluded."""
        if self.type_map is None:
            raise PatternedError("this accumulator has no type map to match names against")
        if missing := [name for name in self.observed if name not in type_map]:
            raise PatternedError(f"the type map lacks {', '.join(missing)}, which the frames have")
        exclude = [self.type_map[t] for t in self.exclude if self.type_map[t] in type_map]
        copy = type(self)(len(type_map), self.intensive, exclude, type_blind=self.type_blind, type_map=type_map)
        copy._absorb(self, [self.type_map.index(name) if name in self.type_map else -1 for name in type_map])
        return copy

    def solve(self, assigned_bias: Any = None, rcond: float | None = None, *, old_bias: Any = None) -> Fit:
        """The least-squares fit, of least norm where the data leaves a choice.

        `assigned_bias` fixes some types' biases: a mapping from types to values, or an array with NaN for
        the types to fit. Singular values of the counts up to `rcond` times the largest are dropped. If
        predictions were subtracted, `old_bias` is the predicting model's, and the result replaces it.
        """
        fit, doubt = self._solve(assigned_bias, rcond, old_bias)
        if doubt is not None:
            warnings.warn(doubt, stacklevel=2)
        if fit.undetermined:
            warnings.warn(unfitted_warning(self._names(fit.undetermined)), stacklevel=2)
        return fit

    def _solve(self, assigned_bias: Any, rcond: float | None, old_bias: Any) -> tuple[Fit, RankWarning | None]:
        """The fit, and the warning that it calls for; a scanner adds which group it is about."""
        shape, gram = self._counted()
        width = math.prod(shape)
        assigned = self._per_type(assigned_bias, "assigned_bias", shape)
        old = self._per_type(old_bias, "old_bias", shape)
        settled, old = ~np.isnan(old).all(1), np.nan_to_num(old)
        fixed = np.zeros(self.ntypes, bool)
        bias, std, rank = np.full((self.ntypes, width), math.nan), np.full(width, math.nan), 0
        doubt = None
        counted_atoms = [t for t in self._atoms if t not in self.exclude]
        if self._frames and self.type_blind:
            bias[:], std = mean_and_std(gram.select(range(self.ntypes, len(gram))))
            rank, settled[:] = 1, True
        elif self._frames:
            bias, std, rank, entangled = fit_biases(gram, assigned - old, self._cut(rcond))
            fixed = ~np.isnan(assigned).any(1)
            settled |= fixed | (gram.numerators.diagonal()[: self.ntypes] != 0)
            if entangled := [t for t in entangled if t not in counted_atoms]:
                doubt = self._rank_warning(entangled, rank)
        if self._atoms:
            std, rank = np.tile(std, (self.ntypes, 1)), max(rank, len(counted_atoms))
            bias[self.exclude], fixed[counted_atoms] = 0, False
            for number in counted_atoms:
                bias[number], std[number] = mean_and_std(self._atoms[number])
        bias = np.where(fixed[:, None], assigned, bias + old).reshape(self.ntypes, *shape)
        settled[[*self.exclude, *counted_atoms]] = True
        unsettled = ~settled | np.isnan(bias.reshape(self.ntypes, width)).any(1)
        std, undetermined = std.reshape(std.shape[:-1] + shape), np.flatnonzero(unsettled).tolist()
        return Fit(bias, std, self.observed, rank, self.frames, self.type_map, undetermined=undetermined), doubt

    def r_factor(self) -> np.ndarray:
        """The square, upper triangular R with RᵀR = AᵀA, for A = [counts | labels | 1].

        The counts are those that are fitted: without excluded types, and as shares if intensive.
        """
        return triangular_factor(self._counted()[1])

    def state_dict(self) -> dict[str, Any]:
        """The options and sums, in a form that JSON holds exactly."""
        return {
            "options": {
                name: getattr(self, name) for name in ("ntypes", "intensive", "exclude", "type_blind", "type_map")
            },
            "label_shape": self.label_shape,
            "frames": [self._frames, self._atom_frames],
            "sums": self._sums and self._sums.gram().to_json(),
            "atoms": {str(number): gram.to_json() for number, gram in self._atoms.items()},
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> ReduStatAccumulator:
        """The accumulator that `state_dict` described."""
        self = cls(**state["options"])
        if state["label_shape"] is not None:
            self._sums_for(tuple(state["label_shape"])).add_gram(Gram.from_json(state["sums"]))
        self._frames, self._atom_frames = state["frames"]
        self._atoms = {int(number): Gram.from_json(gram) for number, gram in state["atoms"].items()}
        return self

    def _absorb(self, other: ReduStatAccumulator, types: Sequence[int]) -> None:
        """Add another's sums. Our type t is its `types[t]`, or -1 if it has none such."""
        if other._sums is None or other.label_shape is None:
            return
        self._check_shape(other.label_shape)
        gram = other._sums.gram()
        self._sums_for(other.label_shape).add_gram(gram.select([*types, *range(other.ntypes, len(gram))]))
        for ours, theirs in enumerate(types):
            if theirs in other._atoms:
                self._add_atom_sums(ours, other._atoms[theirs])
        self._frames += other._frames
        self._atom_frames += other._atom_frames

    def _add_atom_sums(self, number: int, gram: Gram) -> None:
        self._atoms[number] = self._atoms[number] + gram if number in self._atoms else gram

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.label_shape not in (None, shape):
            raise PatternedError(f"each label has shape {shape}, but earlier ones had shape {self.label_shape}")

    def _sums_for(self, shape: tuple[int, ...]) -> FrameSums:
        if self._sums is None:
            self._sums, self.label_shape = FrameSums(self.ntypes, math.prod(shape)), shape
        return self._sums

    def _counted(self) -> tuple[tuple[int, ...], Gram]:
        if self._sums is None or self.label_shape is None:
            raise PatternedError("the accumulator is empty: there are no frames to fit")
        gram = self._sums.gram()
        return self.label_shape, gram.select([-1 if x in self.exclude else x for x in range(len(gram))])

    def _cut(self, rcond: float | None) -> float:
        if rcond is None:
            return tolerances.EPSILON * max(self._frames, self.ntypes)
        if math.isnan(rcond):
            raise PatternedError("rcond must be a number, not NaN")
        return rcond if 0 < rcond < 1 else tolerances.EPSILON

    def _index(self, which: Any, what: str) -> int:
        if self.type_map is not None and isinstance(which, str) and which in self.type_map:
            return self.type_map.index(which)
        if hasattr(which, "__index__") and 0 <= which < self.ntypes:
            return int(which)
        known = f"0 to {self.ntypes - 1}" if self.type_map is None else ", ".join(self.type_map)
        raise PatternedError(f"{what} names the type {brief(which)}, but the types are {known}")

    def _per_type(self, given: Any, what: str, shape: tuple[int, ...]) -> np.ndarray:
        """A row for each type, of NaN where nothing is given."""
        rows = np.full((self.ntypes, math.prod(shape)), math.nan)
        if given is not None and not isinstance(given, Mapping):
            given = given if isinstance(given, list | tuple) else np.atleast_1d(as_numbers(given, what))
            if len(given) != self.ntypes:
                raise PatternedError(f"{what} has {len(given)} entries for {self.ntypes} types")
            given = dict(enumerate(given))
        for which, value in (given or {}).items():
            number, row = self._index(which, what), as_numbers(value, f"{what} for {which}").ravel()
            if row.size == 1 and np.isnan(row[0]):
                continue
            if row.size != rows.shape[1] or np.isinf(row).any():
                raise PatternedError(f"{what} for {which} needs finite values of shape {shape}, not {brief(value)}")
            rows[number] = row
        return rows

    def _names(self, types: Sequence[int]) -> list[str]:
        return [f"type {t}" if self.type_map is None else self.type_map[t] for t in types]

    def _rank_warning(self, entangled: Sequence[int], rank: int) -> RankWarning:
        names = self._names(entangled)
        return RankWarning(
            f"the data cannot separate {', '.join(names)} (rank {rank}): their biases are the smallest that fit, "
            "and mean nothing one by one. Assign some of them, or add frames of other compositions"
        )


def unfitted_warning(names: Sequence[str]) -> RankWarning:
    return RankWarning(
        f"no fitted frame has {', '.join(names)}, so the data gives no bias for {'it' if len(names) == 1 else 'them'}. "
        "A model that needs one must have it assigned (--assign, with --type-map), or fitted to more frames"
    )


def _difference(labels: Any, prediction: Any) -> np.ndarray:
    labels = read_labels(labels)
    if prediction is None:
        return labels
    prediction = read_labels(prediction, "predictions")
    if prediction.shape != labels.shape:
        raise PatternedError(f"predictions have shape {prediction.shape}, and labels {labels.shape}")
    with np.errstate(over="ignore"):
        return read_labels(labels - prediction, "labels less their predictions")
