"""Render tables of text cells as plain text, Markdown or LaTeX."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

type Table = list[list[str]]  # the first row is the header

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~$&#]")
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, these would be arguments of the preceding \\ or rule.
    "[": "{[}",
    "*": "{*}",
}
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"
_NUMERIC_CELL = re.compile(rf"{_NUMBER}(?: (?:to|of) {_NUMBER})?(?: \(range\))?")


class TabularResult(ABC):
    """A result that consists of titled tables and notes. Printing it shows them as plain text."""

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """Return each table as text by its title, with the headers as its first row."""

    @abstractmethod
    def notes(self) -> list[str]:
        """Return the caveats that apply to the tables."""

    def to_markdown(self) -> str:
        """Return the tables and notes as GitHub-flavored Markdown, with all names escaped."""
        tables = [format_markdown_table(title, table) for title, table in self.tables().items()]
        notes = "\n".join(f"- {escape_markdown(note)}" for note in self.notes())
        return "\n\n".join(filter(None, [*tables, notes]))

    def to_latex(self) -> str:
        """Return a LaTeX `table` for each table, with all names escaped, and the notes as comments.

        The document must load the `booktabs` package.
        """
        tables = [format_latex_table(title, table) for title, table in self.tables().items()]
        notes = "\n".join(f"% {' '.join(note.split())}" for note in self.notes())
        return "\n\n".join(filter(None, [*tables, notes]))

    def __repr__(self) -> str:
        from tabulate import tabulate

        tables = [
            f"{title}\n{tabulate(table, 'firstrow', disable_numparse=True)}"
            for title, table in self.tables().items()
        ]
        return "\n\n".join(filter(None, [*tables, "\n".join(self.notes())]))


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown, HTML and math syntax escaped."""
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters and dash ligatures escaped."""
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"-(?=-)", "-{}", escaped)


def format_markdown_table(title: str, table: Table) -> str:
    """Return `table` under a bold `title`, with numeric columns aligned right."""
    header, *rows = ([escape_markdown(cell) for cell in row] for row in table)
    rule = ["---:" if is_numeric else "---" for is_numeric in _find_numeric_columns(table)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([f"**{escape_markdown(title)}**", "", *lines])


def format_latex_table(title: str, table: Table) -> str:
    """Return `table` as a booktabs float with the caption `title`."""
    numeric_columns = _find_numeric_columns(table)
    header = " & ".join(map(escape_latex, table[0]))
    rows = [
        " & ".join(map(_format_latex_cell, row, numeric_columns, strict=True)) for row in table[1:]
    ]
    alignment = "".join("r" if is_numeric else "l" for is_numeric in numeric_columns)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape_latex(title)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            rf"{header} \\",
            r"\midrule",
            *(rf"{row} \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _find_numeric_columns(table: Table) -> list[bool]:
    def is_numeric(cells: Sequence[str]) -> bool:
        return all(cell == "-" or _NUMERIC_CELL.fullmatch(cell) for cell in cells)

    return [is_numeric(column[1:]) for column in zip(*table, strict=True)]


def _format_latex_cell(cell: str, is_numeric: bool) -> str:
    if not is_numeric:
        return escape_latex(cell)
    return "--" if cell == "-" else re.sub(_NUMBER, _format_latex_number, cell)


def _format_latex_number(match: re.Match[str]) -> str:
    mantissa, _, exponent = match[0].replace(",", "{,}").partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"
