"""The pages of the manual, their code blocks, and the generator of its derived files."""

import re
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def iterate_blocks(page):
    """Yield the language, the title and the code of each block. A title names a file."""
    yield from BLOCK.findall(page.read_text(encoding="utf-8"))


@cache
def load_generator():
    """Return the names that docs/generate.py defines."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "generate.py")))
