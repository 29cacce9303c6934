"""The manual's examples run, and print what it says they do."""

import contextlib
import inspect
import io
import re
from pathlib import Path

import pytest
import torch

import patterned
import patterned.stats
import patterned.store

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dtype = torch.get_default_dtype()
    yield
    torch.set_default_dtype(dtype)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_code_in_pages(page):
    names = {}
    for code, expected in EXAMPLE.findall(page.read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        assert printed.getvalue() == expected, code


def test_the_readme_shows_the_real_output_of_its_command(command):
    status, out, _ = command("sum-product", "-G", ROOT / "docs" / "examples" / "extinction.json")
    assert status == 0 and f"```text\n{out}```" in PAGES[0].read_text()


def test_the_readme_repeats_only_measured_figures():
    measured = (ROOT / "docs" / "benchmarks.md").read_text().splitlines()
    rows = [line.split(" | ") for line in PAGES[0].read_text().splitlines() if line.startswith("|") and "×" in line]
    assert rows
    for *_, peer, figures in rows:
        own = " ".join(line for line in measured if line.startswith("|") and peer in line)
        assert set(re.findall(r"[\d,.]+× \w+", figures)) <= set(re.findall(r"[\d,.]+× \w+", own)), peer


def test_ci_runs_the_readme_test_command():
    (line,) = [line for line in PAGES[0].read_text().splitlines() if line.endswith("pytest -q")]
    assert line in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "package", [patterned, patterned.models, patterned.stats, patterned.store], ids=lambda package: package.__name__
)
def test_public_names_have_docstrings(package):
    def documented(thing):
        return bool(inspect.getdoc(thing)) and not inspect.getdoc(thing).startswith(
            f"{getattr(thing, '__name__', '')}("
        )

    missing = [name for name in package.__all__ if not documented(getattr(package, name))]
    for name in package.__all__:
        if inspect.isclass(kind := getattr(package, name)) and not issubclass(kind, BaseException):
            for member, value in inspect.getmembers(kind, lambda x: inspect.isroutine(x) or isinstance(x, property)):
                ours = getattr(getattr(value, "fget", value), "__module__", None) or ""
                if not member.startswith("_") and ours.startswith("patterned") and not documented(value):
                    missing.append(f"{name}.{member}")
    assert missing == []
