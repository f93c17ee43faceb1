"""Parse the XML of a POMDPX file into elements that know their line numbers."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from fastac.errors import InputError
from fastac.formats.pomdp.lexer import check_file_size, open_model_file, quote_token
from fastac.utils.validation import check_size

MAX_TAGS = 20_000_000

_FUNCTION_CHILDREN = ("Var", "Parent", "Parameter")
_DOMAIN_CHILDREN = ("ValueEnum", "NumValues")
_CHILD_TAGS = {
    "": ("pomdpx",),
    "pomdpx": (
        *("Description", "Discount", "Variable", "InitialStateBelief"),
        *("StateTransitionFunction", "ObsFunction", "RewardFunction"),
    ),
    "Variable": ("StateVar", "ObsVar", "ActionVar", "RewardVar"),
    "StateVar": _DOMAIN_CHILDREN,
    "ObsVar": _DOMAIN_CHILDREN,
    "ActionVar": _DOMAIN_CHILDREN,
    "InitialStateBelief": ("CondProb",),
    "StateTransitionFunction": ("CondProb",),
    "ObsFunction": ("CondProb",),
    "RewardFunction": ("Func",),
    "CondProb": _FUNCTION_CHILDREN,
    "Func": _FUNCTION_CHILDREN,
    "Parameter": ("Entry",),
    "Entry": ("Instance", "ProbTable", "ValueTable"),
}
_DESCRIPTION_TEXT = re.compile(rb"(?<=<Description>)[^<]+(?=</Description>)")
_LINE_CONTENT = re.compile(rb"[^\r\n]+")
_HEADER_BYTES = 4096


@dataclass(slots=True)
class Element:
    """An XML element. `line` is that of its start tag."""

    tag: str
    line: int
    attributes: dict[str, str]
    text: str = ""
    children: list[Element] = field(default_factory=list)

    def find_all(self, *tags: str) -> list[Element]:
        """Return the children that have one of `tags`."""
        return [child for child in self.children if child.tag in tags]

    def find_one(self, *tags: str) -> Element:
        """Return the child that has one of `tags`, and raise `InputError` unless there is one."""
        matches = self.find_all(*tags)
        if len(matches) != 1:
            expected = " or ".join(f"<{tag}>" for tag in tags)
            raise self.create_error(f"expected one {expected}, found {len(matches)}")
        return matches[0]

    def create_error(self, message: str) -> InputError:
        """Return an error that gives this element's line and tag before `message`."""
        return InputError(f"line {self.line}, in <{self.tag}>: {message}")

    def locate_errors(self) -> _ErrorLocator:
        """Add this element's line and tag to any `InputError` that the `with` block raises."""
        return _ErrorLocator(self)


@dataclass(slots=True)
class _ErrorLocator:
    """It is entered twice for each entry, and `contextmanager` costs five times as much."""

    element: Element

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise self.element.create_error(str(error)) from None


def is_pomdpx(path: Path) -> bool:
    """Return whether the file is named `.pomdpx` or, whatever its name, starts with an XML tag.

    Raises:
        InputError: If the file cannot be read.
    """
    if path.name.lower().removesuffix(".gz").endswith(".pomdpx"):
        return True
    try:
        with open_model_file(path) as file:
            header = file.read(_HEADER_BYTES)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return header.lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n").startswith(b"<")


def parse_document(path: Path) -> Element:
    """Parse a POMDPX file, plain or compressed.

    Args:
        path: The file.

    Returns:
        The `<pomdpx>` element.

    Raises:
        InputError: If the file is too large, is not well-formed, has a document type definition,
            or has an element that the format does not allow at its position.
    """
    with open_model_file(path) as file:
        check_file_size(file)
        content = file.read()
    check_size(content.count(b"<"), MAX_TAGS, "XML tags")
    # The description is no part of the model, and published ones contain a bare ampersand.
    content = _DESCRIPTION_TEXT.sub(lambda text: _LINE_CONTENT.sub(b" ", text[0]), content)
    return _TreeBuilder().parse(content)


class _TreeBuilder:
    """Expat's handlers. Namespace processing stays off, which makes `xmlns:=` a valid attribute."""

    def __init__(self) -> None:
        self.stack = [Element("", 1, {})]
        self.text_chunks: list[str] = []
        self.line_offset = 0
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_element
        self.parser.EndElementHandler = self._end_element
        self.parser.CharacterDataHandler = self.text_chunks.append
        self.parser.StartDoctypeDeclHandler = self._check_doctype

    def parse(self, content: bytes) -> Element:
        # XML allows no blank line before its declaration.
        stripped = content.removeprefix(codecs.BOM_UTF8).lstrip()
        self.line_offset = content.count(b"\n", 0, len(content) - len(stripped))
        try:
            self.parser.Parse(stripped, True)
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:  # the last two: encodings
            cause = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
            position = f", in <{self.stack[-1].tag}>" if len(self.stack) > 1 else ""
            raise InputError(
                f"line {self._get_line()}{position}: the POMDPX file is truncated or is not "
                f"well-formed XML ({cause})"
            ) from None
        return self.stack[0].children[0]

    def _get_line(self) -> int:
        return self.parser.CurrentLineNumber + self.line_offset

    def _check_doctype(
        self, name: str, system_id: str | None, public_id: str | None, has_internal_subset: int
    ) -> None:
        """Without a definition there is no entity to expand or to fetch."""
        if system_id or public_id or has_internal_subset:
            raise InputError(
                f"line {self._get_line()}: a document type definition and its entities are not "
                "supported in POMDPX: remove <!DOCTYPE>"
            )

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        parent, element = self.stack[-1], Element(tag, self._get_line(), attributes)
        self._flush_text()
        if tag not in (allowed := _CHILD_TAGS.get(parent.tag, ())):
            expected = " or ".join(f"<{child}>" for child in allowed) or "no element"
            raise element.create_error(f"POMDPX allows {expected} here")
        if tag == "Parameter" and attributes.get("type", "TBL").strip().upper() != "TBL":
            raise element.create_error(
                f"type {quote_token(attributes['type'])} is not supported: write decision diagrams "
                '(type="DD") as tables (type="TBL")'
            )
        parent.children.append(element)
        self.stack.append(element)

    def _end_element(self, tag: str) -> None:
        self._flush_text()
        self.stack.pop()

    def _flush_text(self) -> None:
        if not self.text_chunks:
            return
        element, text = self.stack[-1], "".join(self.text_chunks).strip()
        self.text_chunks.clear()
        if element.tag not in _CHILD_TAGS:
            element.text = text
        elif text and element.tag in ("Parameter", "Entry"):  # could be an entry without its tags
            raise InputError(
                f"line {self._get_line()}, in <{element.tag}>: unexpected text {quote_token(text)}"
            )
