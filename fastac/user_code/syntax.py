"""Describe a function's code without its comments, docstrings, annotations and variable names."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "type_params", "kind", "simple"}
_VARIABLE_FIELDS = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.FunctionDef: "name",
    ast.ExceptHandler: "name",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
}
# These bind or read variables by their names, so the names are part of the code.
_NAME_SENSITIVE_NODES = (
    *(ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom, ast.ClassDef, ast.AsyncFunctionDef),
)
_NAME_SENSITIVE_CALLS = {"locals", "vars", "eval", "exec", "objmode"}

_sources: dict[str, list[str]] = {}  # each version of a file that this process has read


class Syntax(NamedTuple):
    """A normalized syntax tree."""

    tree: Any  # nested lists and constants
    variables: dict[str, int | str]  # the placeholder of each variable name in `tree`
    keywords: set[str | None]  # the names of keyword arguments in its calls, and None for `**`
    source: str  # the text that compiles to this code


def record_source(filename: str, source: str | None = None) -> None:
    """Keep a file's current text, so that its functions are recognized after a later edit."""
    if source is None:
        linecache.checkcache(filename)
        source = "".join(linecache.getlines(filename))
    if source not in (versions := _sources.setdefault(filename, [])):
        versions.append(source)


def find_syntax(code: CodeType) -> Syntax | None:
    """Find the source of a code object, and normalize it.

    Returns:
        None unless a known version of its file compiles to exactly this code. So source that was
        edited after the import is never confused with the code that runs.
    """
    record_source(code.co_filename)
    found = (_find_in_source(code, source) for source in reversed(_sources[code.co_filename]))
    return next(filter(None, found), None)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and all those nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


@functools.lru_cache(1024)
def _find_in_source(code: CodeType, source: str) -> Syntax | None:
    statements, compiled = _compile_source(source)
    for statement in statements:
        first_line, last_line = _get_first_line(statement), statement.end_lineno or 0
        if not first_line <= code.co_firstlineno <= last_line:
            continue
        # A notebook compiles each statement alone, which changes calls on imported modules.
        lines = source.split("\n")[first_line - 1 : last_line]
        isolated = "\n" * (first_line - 1) + "\n".join(lines)
        unit = source if code in compiled else isolated
        if code in _compile_source(unit)[1] and (node := _find_node(statement, code)):
            keywords = {child.arg for child in ast.walk(node) if isinstance(child, ast.keyword)}
            return Syntax(*_normalize_function(node), keywords, unit)
    return None


@functools.lru_cache(64)
def _compile_source(source: str) -> tuple[list[ast.stmt], set[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them already
            tree = ast.parse(source)
            return tree.body, set(walk_code(compile(tree, "", "exec", dont_inherit=True)))
    except SyntaxError, ValueError:
        return [], set()


def _get_first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _find_node(statement: ast.stmt, code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    nodes: list[Any] = [
        node
        for node in ast.walk(statement)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and (_get_first_line(node), getattr(node, "name", "<lambda>"))
        == (code.co_firstlineno, code.co_name)
    ]
    if len(nodes) > 1:  # lambdas on one line: some instruction spans the whole body
        spans = set(code.co_positions())
        nodes = [node for node in nodes if _get_span(node.body) in spans]
    return nodes[0] if len(nodes) == 1 else None


def _get_span(node: ast.expr) -> tuple[int | None, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def _normalize_function(root: ast.FunctionDef | ast.Lambda) -> tuple[Any, dict[str, int | str]]:
    """Number the variables by first use. Defaults and decorators count by their values instead."""
    variables: dict[str, int | str] = {}
    keeps_names = any(
        isinstance(node, _NAME_SENSITIVE_NODES)
        or getattr(node, "id", getattr(node, "attr", None)) in _NAME_SENSITIVE_CALLS
        for node in ast.walk(root)
    )

    def normalize(node: Any) -> Any:
        if isinstance(node, list):
            return [normalize(item) for item in node if not _has_no_effect(item)]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Constant):
            return ["Constant", node.value]
        if isinstance(node, ast.AnnAssign) and node.value:
            node = ast.Assign([node.target], node.value)
        fields: list[Any] = [type(node).__name__]
        # Sorted and without empty fields, since Python versions add fields and reorder them.
        for field, value in sorted(ast.iter_fields(node)):
            if field in _IGNORED_FIELDS or value is None or value == []:
                continue
            if node is root.args and field in ("defaults", "kw_defaults"):
                continue
            if _VARIABLE_FIELDS.get(type(node)) == field:
                value = variables.setdefault(value, value if keeps_names else len(variables))
            fields.append([field, normalize(value)])
        return fields

    body = [ast.Return(root.body)] if isinstance(root, ast.Lambda) else root.body
    return normalize([root.args, body]), variables


def _has_no_effect(node: Any) -> bool:
    """Whether a node is `pass` or a bare constant, such as a docstring."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)
