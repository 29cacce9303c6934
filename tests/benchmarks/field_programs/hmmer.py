"""HMMER's vector Forward, which pyhmmer bundles but does not wrap, and the weights that it multiplies."""

import ctypes
import importlib.metadata
import weakref
from ctypes import POINTER, c_float, c_int, c_void_p

import numpy as np
import torch

LANES = 4  # of float32, in SSE and in NEON
SENTINEL = 255  # stands at both ends of a digital sequence


def load_library():
    (file,) = (file for file in importlib.metadata.files("pyhmmer") if file.match("*libhmmer*.so*"))
    library = ctypes.CDLL(str(file.locate()))
    library.p7_omx_Create.argtypes, library.p7_omx_Create.restype = [c_int, c_int, c_int], c_void_p
    library.p7_omx_Destroy.argtypes, library.p7_omx_Destroy.restype = [c_void_p], None
    library.p7_oprofile_ReconfigRestLength.argtypes = [c_void_p, c_int]
    library.p7_ForwardParser.argtypes = [ctypes.c_char_p, c_int, c_void_p, c_void_p, POINTER(c_float)]
    return library


def struct_address(profile):
    """An `OptimizedProfile` ends in two pointers: to HMMER's struct, and to its alphabet."""
    fields = c_void_p * 2
    struct, alphabet = fields.from_address(id(profile) + type(profile).__basicsize__ - ctypes.sizeof(fields))
    if alphabet != id(profile.alphabet):
        raise RuntimeError("This pyhmmer lays out an OptimizedProfile in another way. Try version 0.12.")
    return struct


def digital(residues):
    return bytes([SENTINEL, *residues, SENTINEL])


class Forward:
    """Scores digital sequences of at most `longest` residues, in nats."""

    def __init__(self, profile, longest):
        self.library, self.profile = load_library(), profile
        self.rows = self.library.p7_omx_Create(profile.M, 0, longest)
        weakref.finalize(self, self.library.p7_omx_Destroy, self.rows)

    def __call__(self, sequences):
        struct, score, scores = struct_address(self.profile), c_float(), []
        torch.set_flush_denormal(True)  # as HMMER's own programs do, for speed
        try:
            for sequence in sequences:
                length = len(sequence) - 2
                self.library.p7_oprofile_ReconfigRestLength(struct, length)
                if status := self.library.p7_ForwardParser(sequence, length, struct, self.rows, score):
                    raise RuntimeError(f"p7_ForwardParser gave status {status} for {length} residues.")
                scores.append(score.value)
        finally:
            torch.set_flush_denormal(False)
        return scores


def log_weights(profile):
    """The odds in an optimized profile, as logarithms in the order of its nodes."""
    nodes, residues = profile.M, profile.alphabet.K
    vectors = max(2, -(-nodes // LANES))

    def by_node(striped):
        """Lane z of vector q is node z · vectors + q."""
        return striped.transpose(0, 1).flatten(0, 1)[:nodes].log()

    def by_source(by_target):
        return torch.cat([by_target[1:], torch.tensor([-torch.inf])])

    # Seven kinds of transition take turns, and those between delete states follow them all.
    transitions = torch.tensor(np.asarray(profile.tfv)).view(-1, LANES)
    interleaved, dd = transitions[: 7 * vectors].view(vectors, 7, LANES), transitions[7 * vectors : 8 * vectors]
    enter, mm, im, dm, md, mi, ii = map(by_node, interleaved.unbind(1))
    emissions = torch.tensor(np.asarray(profile.rfv)).flatten()[: residues * vectors * LANES]
    match = by_node(emissions.view(residues, vectors, LANES).permute(1, 2, 0))
    into_match = {"enter": enter, "mm": by_source(mm), "im": by_source(im), "dm": by_source(dm)}
    return into_match | {"md": md, "mi": mi, "ii": ii, "dd": by_node(dd), "match": match}
