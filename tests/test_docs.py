"""The manual's code runs and its links resolve."""

import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.manual import BLOCK, PAGES, ROOT, iterate_blocks


def iterate_code_blocks(page):
    """A block with a title is a file. Python blocks of one page share a namespace."""
    for language, title, code in iterate_blocks(page):
        if title:
            yield f"__import__('pathlib').Path({title!r}).write_text({code!r}, encoding='utf-8')"
        elif language == "sh":
            yield f"__import__('subprocess').run(['bash', '-euc', {code!r}], check=True)"
        elif language == "python":
            yield code


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iterate_code_blocks(page))], ids=lambda p: p.name
)
def test_every_code_block_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(iterate_code_blocks(page)), encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "MPLBACKEND": "agg"}
    process = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_names_in_the_architecture_page_exist():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = re.findall(r"`(fastac\w*(?:\.\w+)+)`", text)
    assert len(names) > 20
    for name in names:
        pkgutil.resolve_name(name)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
