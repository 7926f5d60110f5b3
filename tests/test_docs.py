"""The examples in the README and the manual run, and their links lead somewhere."""

import doctest
import re
from pathlib import Path

import pytest
import standin

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def pages_with(text):
    chosen = [page for page in PAGES if text in page.read_text(encoding="utf-8")]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pages_with(">>>")
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A closing fence would otherwise count as expected output.
    text = re.sub(r"(?m)^ *```.*$", "", page.read_text(encoding="utf-8"))
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    for example in examples.examples:
        imported = re.match(r"(?:import|from) (\w+)", example.source)
        if imported and imported[1] != "tensoralg" and not example.options.get(doctest.SKIP):
            pytest.importorskip(imported[1])
    if not standin.has_real_gpu():
        standin.install()
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert runner.run(examples, out=report.append).failed == 0, "".join(report)


@pages_with("](")
def test_links(page):
    targets = re.findall(r"\]\((?!\w+:)([\w./-]+)(?:#[\w-]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
