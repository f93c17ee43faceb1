"""Splits the text of a `.pomdp` file into statements and numbers."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from fastac.errors import InputError, format_option

MAX_FILE_BYTES = 500_000_000  # after decompression
MAX_WORDS = 50_000_000  # in one statement

# A statement begins at a word before a colon. The fields of an entry are matched with its keyword,
# so that a name is never parsed as a keyword.
_STATEMENT_HEAD = re.compile(
    r"""(?<![^\s:]) (?:
        ([TORtor]) \s*:\s* ([^\s:]+ (?: \s*:\s* [^\s:]+ ){0,5})
        | ((?i: start \s+ (?:in|ex)clude ) | [^\s:]+) \s*:
    )""",
    re.VERBOSE,
)
_COMMENT = re.compile(r"#.*")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_NOT_IN_NUMBERS = re.compile(r"[^0-9eE.+\-\s]")
_TOKEN = re.compile(r"\S+")
_NAME = re.compile(r"(?![,;])[^\s:#]+(?<![,;])")
_UNBRACKETED_LIST = re.compile(r"[^,;(\[{<]+[,;].*")
_SUFFIXES = re.compile(r"(?<=.)(\.pomdpx?|\.xml)?(\.gz)?$", re.IGNORECASE)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_model_file(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a model file for binary reading, decompressing it if its name ends in `.gz`.

    Raises:
        InputError: If the file cannot be opened, read or decompressed.
    """
    try:
        with gzip.open(path) if is_compressed(path) else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def check_file_size(file: io.BufferedIOBase) -> None:
    """Raise `InputError` if `file` has more than `MAX_FILE_BYTES`, and otherwise rewind it."""
    file.seek(MAX_FILE_BYTES)  # discards the data that it decompresses
    if file.read(1):
        raise InputError(f"the text exceeds the limit of {MAX_FILE_BYTES:,} bytes")
    file.seek(0)


def read_text(path: Path) -> str:
    """Return the file's text without comments. Line numbers are unchanged."""
    with open_model_file(path) as file:
        check_file_size(file)
        with io.TextIOWrapper(cast(BinaryIO, file), "utf-8-sig", errors="replace") as decoded:
            text = _COMMENT.sub("", decoded.read())
    if "\0" in text:
        raise InputError("this is not UTF-8 text, as a .pomdp file must be")
    return text


def get_model_name(path: Path) -> str:
    """Return the file's name without the suffixes of its format and compression."""
    return _SUFFIXES.sub("", path.name, count=1)


def resolve_discount(file_discount: float | None, override: float | None) -> float:
    """Return `override`, or else the file's discount.

    Raises:
        InputError: If there is no override, and the file's discount is missing or 1.
    """
    if override is not None:
        return override
    if file_discount is None or file_discount == 1:
        problem = "no discount" if file_discount is None else "a discount of 1"
        raise InputError(
            f"the file gives {problem}, and returns need one below 1: "
            f"set one, for example {format_option('discount', 0.95)}"
        )
    return file_discount


def parse_discount(text: str) -> float:
    """Parse a discount, and raise `InputError` unless it is a number from 0 to 1."""
    discount = parse_number(text)
    if not 0 <= discount <= 1:
        raise InputError(f"{text} is not between 0 and 1")
    return discount


def find_name_error(names: Sequence[str]) -> str | None:
    """Return why a `.pomdp` file cannot declare this list of names, or None if it can."""
    for name in names:
        if "\ufffd" in name:
            return f"the name {quote_token(name)} is not UTF-8 text: save the file as UTF-8"
        if name == "*" or not (_NAME.fullmatch(name) and name.isprintable()):
            return (
                f"{quote_token(name)} is not a valid name: names are separated by spaces, contain "
                "no colon or #, and do not start or end with a comma or a semicolon"
            )
    first, *others = names
    # These are more probably mistyped counts or lists than names.
    if not others and (is_number(first) or _UNBRACKETED_LIST.fullmatch(first)):
        return f"{quote_token(first)} is neither a count nor a list of names separated by spaces"
    if first == str(len(others)) and not any(map(is_number, others)):
        return f"found both the count {first} and a list of names: remove the count"
    return None


def iterate_statements(text: str) -> Iterator[tuple[int, str, list[str], str]]:
    """Yield each statement's position, keyword, fields and text up to the next statement."""
    heads = _STATEMENT_HEAD.finditer(text)
    head = next(heads, None)
    if unexpected := _TOKEN.search(text, 0, head.start() if head else len(text)):
        raise InputError(
            f"line {get_line_number(text, unexpected.start())}: expected a statement such as "
            f"'discount:', found {quote_token(unexpected[0])}"
        )
    while head:
        next_head = next(heads, None)
        body = text[head.end() : next_head.start() if next_head else None]
        table, fields, keyword = head.groups()
        if table:
            yield head.start(), table, fields.replace(":", " ").split(), body
        else:
            yield head.start(), " ".join(keyword.split()), [], body
        head = next_head


def get_line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def quote_token(token: str) -> str:
    return repr(token if len(token) <= 60 else token[:60] + "...")


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def parse_number(token: str) -> float:
    if _NUMBER.fullmatch(token) and isfinite(value := float(token)):
        return value
    raise InputError(f"expected a finite number, found {quote_token(token)}")


def split_words(body: str) -> list[str]:
    tokens = body.split(maxsplit=MAX_WORDS)
    if len(tokens) > MAX_WORDS:
        raise InputError(f"the statement exceeds the limit of {MAX_WORDS:,} words")
    return tokens


def parse_numbers(body: str) -> np.ndarray:
    """Parse whitespace-separated finite numbers."""
    tokens = split_words(body)
    try:
        values = np.fromiter(map(float, tokens), np.float64, len(tokens))
        if np.isfinite(values).all() and not _NOT_IN_NUMBERS.search(body):
            return values
    except ValueError:
        pass
    return np.array([parse_number(token) for token in tokens])  # raises for the invalid token
