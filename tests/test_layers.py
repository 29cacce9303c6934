"""Each package imports only from those above it."""

import ast
import re
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "patterned"
LAYERS = ["version", "errors", "limits", "thresholds", "tolerances", "util"]
LAYERS += ["ir", "targets", "kernels", "pattern", "semiring", "contract", "tensor", "solve", "rules", "engine"]
LAYERS += ["analysis", "schedule", "adjoint", "emit", "runtime", "lower", "walk"]
LAYERS += ["grammar", "transform", "notation", "query", "formats", "stats", "store", "cli"]
# Convenience methods that reach down, by importing inside the function.
REACHING_DOWN = {
    ("semiring", "einsum", "tensor"),
    ("semiring", "solve", "query"),
    ("tensor", "solve", "query"),
    ("tensor", "_within_range", "query"),
    ("grammar", "to_json", "formats"),
    ("grammar", "_repr_svg_", "formats"),
    ("grammar", None, "query"),  # grammar.module, which only pickles import
}


def imports(node, package, function=None):
    """(enclosing function, top-level module of ours) for each import below a node."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            base = package[: len(package) - child.level + 1] if child.level else []
            names = [[*base, *(child.module or "").split("."), alias.name] for alias in child.names]
        else:
            names = [alias.name.split(".") for alias in child.names] if isinstance(child, ast.Import) else []
        for parts in names:
            if parts[0] == "patterned":
                yield function, next(filter(None, parts[1:]), "__init__")
        yield from imports(child, package, child.name if isinstance(child, ast.FunctionDef) else function)


def test_imports_go_one_way():
    found = set()
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py", SOURCE / "__main__.py"}:
        parts = path.relative_to(SOURCE.parent).with_suffix("").parts
        for function, target in imports(ast.parse(path.read_text()), list(parts[:-1])):
            if LAYERS.index(target) > LAYERS.index(parts[1]):
                found.add((parts[1], function, target))
    assert found == REACHING_DOWN


def test_a_small_job_loads_nothing_heavy():
    grammar = SOURCE.parent / "docs" / "examples" / "extinction.json"
    code = f"""
import sys, torch
before = set(sys.modules)
from patterned.cli import main
main(["sum-product", "-G", {str(grammar)!r}])
print(*set(sys.modules) - before)
"""
    loaded = subprocess.run([sys.executable, "-c", code], cwd=SOURCE.parent, capture_output=True, text=True, check=True)
    heavy = {
        "scipy",
        "numba",
        "llvmlite",
        "islpy",
        "sympy",
        "torch._dynamo",
        "zarr",
        "h5py",
        "matplotlib",
        "pydot",
        "torch_semiring_einsum",
    }
    assert heavy.isdisjoint(loaded.stdout.split()) and "grad[dies]:" in loaded.stdout


def test_llvm_isl_and_the_classes_of_semirings_each_have_one_home():
    for path in SOURCE.rglob("*.py"):
        text, package = path.read_text(), path.relative_to(SOURCE).parts[0]
        imported = re.findall(r"^\s*(?:import|from) (numba|llvmlite|islpy)", text, re.MULTILINE)
        assert all({"llvmlite": "targets", "islpy": "analysis"}.get(name) == package for name in imported), path
        assert package == "semiring" or not re.search(r"isinstance\([^)]*Semiring|type\(\w*\.?semiring\) is", text), (
            path
        )
