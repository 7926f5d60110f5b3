"""The examples in the manual run, and so do those of release 0.1.0. Its pages agree.

`mkdocs build` also checks the anchors of links.
"""

import doctest
import re
from pathlib import Path

import pytest
import standin

import tensoralg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASED_EXAMPLES = sorted((ROOT / "tests" / "manual_0_1").glob("*.txt"))


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def pages_with(text, pages=PAGES):
    chosen = [page for page in pages if text in read(page)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with(">>>", PAGES + RELEASED_EXAMPLES)
def test_examples(page, tmp_path, monkeypatch, request):
    if page.name == "patch_numpy.txt":
        reason = "inside the patch, np.einsum is no longer the object ta.einsum: see the changelog"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    monkeypatch.chdir(tmp_path)
    # A closing fence would otherwise count as expected output.
    text = re.sub(r"(?m)^ *```.*$", "", read(page))
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    for example in examples.examples:
        imported = re.match(r"(?:import|from) (\w+)", example.source)
        if imported and imported[1] != "tensoralg" and not example.options.get(doctest.SKIP):
            pytest.importorskip(imported[1])
    if "import pyscf.lib" in text:  # other tests need the einsum that the recipe replaces
        library = pytest.importorskip("pyscf.lib")
        monkeypatch.setattr(library, "einsum", library.einsum)
    if not standin.has_real_gpu():
        standin.install()
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert runner.run(examples, out=report.append).failed == 0, "".join(report)


@pages_with("](")
def test_links(page):
    targets = re.findall(r"\]\((?!\w+:)([\w./-]+)(?:#[\w-]*)?\)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"(?m)^::: tensoralg\.(\w+)$", read("docs/reference.md"))
    assert sorted(listed) == sorted(tensoralg.__all__)


def test_the_readme_quotes_its_figures_from_the_performance_page():
    def figures(text):
        return set(re.findall(r"\d+(?:\.\d+)+", text))

    quoted = figures(read("README.md").partition("## Speed")[2].partition("\n## ")[0])
    assert quoted and quoted <= figures(read("docs/performance.md"))
