"""Hash Python values by value, following functions into the constants and helpers that they use.

Results and policies store these hashes, so a change to what is hashed here is a change of format.
"""

import copyreg
import dataclasses
import enum
import functools
import hashlib
import inspect
import logging
import sys
import uuid
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastac.user_code.introspection import (
    find_installed_root,
    get_instructions,
    get_namespace,
    is_fastac_code,
    is_installed,
    is_installed_file,
    is_library,
    is_user_defined,
    iterate_references,
    read_closure,
)
from fastac.user_code.numba_objects import describe_numba_object, find_overloads
from fastac.user_code.syntax import find_syntax, walk_code

_SCHEME_SUFFIX = "-v2"  # fastac 0.1.0 stored hashes of bytecode, with no suffix
_NONCE_SEPARATOR = "~"
_CONSTANT_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_FLAG_MASK = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
_PICKLE_PROTOCOL = 4
_MAX_INSTALLED_FUNCTIONS = 100  # that one reference into an installed package is followed to
_GENERATED_METHODS = {
    f"__{name}__"
    for name in ("new", "init", "eq", "lt", "le", "gt", "ge", "hash", "setattr", "delattr")
}

_declared: WeakKeyDictionary[FunctionType, tuple[str, Any, int]] = WeakKeyDictionary()


class ValueHash(NamedTuple):
    """A hash, and the values that it does not cover."""

    digest: str
    unhashable: list[str]  # the types of the values that are hashed by type only
    precompiled: list[Any]  # helpers that numba compiles once, with the globals of that time


def hash_value(*values: Any, portable: bool = True) -> ValueHash:
    """Hash values, with all the code and data that they refer to.

    Args:
        values: Any objects. An instance is hashed by its class and its pickled state.
        portable: Whether to hash functions by their normalized syntax, and built-in ones by their
            declared fingerprints. Otherwise, and where a function has no source, its bytecode is
            hashed, which differs between Python versions.

    Returns:
        The hash. Equal digests prove equal values only if `unhashable` is empty.
    """
    hasher = _Hasher(portable)
    try:
        hasher.add(values)
        hasher.add_deferred()
    except RecursionError:
        hasher.unhashable.append("a deeply nested object")
    return ValueHash(hasher.sha256.hexdigest(), hasher.unhashable, hasher.precompiled)


def compute_fingerprint(*values: Any, nonce: str | None = None) -> str:
    """The hash to store for values. If any cannot be hashed, it equals no other fingerprint.

    Args:
        values: As for `hash_value`.
        nonce: The suffix that makes the fingerprint unique in that case.
            By default it is random.
    """
    digest, unhashable, _ = hash_value(*values)
    if not unhashable:
        return digest + _SCHEME_SUFFIX
    _warn_unhashable(unhashable[0])
    return f"{digest}{_SCHEME_SUFFIX}{_NONCE_SEPARATOR}{nonce or uuid.uuid4().hex}"


@functools.cache
def _warn_unhashable(description: str) -> None:
    logging.getLogger("fastac").warning(
        "This code uses a value that cannot be hashed (%s), so its sweeps cannot be resumed or "
        "extended.",
        description,
    )


def strip_nonce(fingerprint: str) -> str:
    """The part of a fingerprint that covers the values that could be hashed."""
    return fingerprint.partition(_NONCE_SEPARATOR)[0]


def is_legacy_fingerprint(fingerprint: str) -> bool:
    """Whether fastac 0.1.0 computed this fingerprint of code."""
    return _SCHEME_SUFFIX not in fingerprint


def declare_fingerprint(function: Any, name: str, parameters: Any, revision: int) -> None:
    """Identify a built-in function by a declaration, so that its code can be edited and moved.

    Args:
        function: The function.
        name: A name that never changes.
        parameters: All the values that it was built from.
        revision: 1 for the behavior of fastac 0.1.0. Increment it whenever the results change.
    """
    _declared[function] = name, parameters, revision


def get_revision(function: Any) -> int | None:
    """The declared revision of a built-in function, or None for any other value."""
    is_declared = isinstance(function, FunctionType) and function in _declared
    return _declared[function][2] if is_declared else None


class _ProbeLimitError(BaseException):
    """Not an `Exception`, which a failure to pickle is."""


class _Hasher:
    def __init__(self, portable: bool) -> None:
        self.portable = portable
        self._is_in_package = False  # whether a probe has accepted the code being added
        self.sha256 = hashlib.sha256()
        self.unhashable: list[str] = []
        self.precompiled: list[Any] = []
        self._visited: dict[int, tuple[int, Any]] = {}  # the references prevent reuse of ids
        self._ancestors: list[int] = []
        self._parameters: list[str] = []
        self._keywords: set[str | None] = set()  # with None, any name may be passed by keyword
        self._attributes: set[str] = set()

    @functools.cached_property
    def _overloads(self) -> list[tuple[Any, Any, dict[str, Any]]]:
        return [overload for overload in find_overloads() if not is_fastac_code(overload[1])]

    def add_deferred(self) -> None:
        """Add the overloaded methods and the parameter names that the code may use."""
        pending = [overload for overload in self._overloads if isinstance(overload[0], str)]
        while used := [overload for overload in pending if overload[0] in self._attributes]:
            pending = [overload for overload in pending if overload not in used]
            self.precompiled += [implementation for _, implementation, _ in used]
            self.add(used)
        keywords = self._parameters if None in self._keywords else self._keywords
        self.add([name if name in keywords else None for name in self._parameters])

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _CONSTANT_TYPES:
            self._write(hex(value) if kind is int else repr(value))
        elif (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            self._write(f"{kind is np.ndarray} {value.dtype} {value.shape}", value.tobytes())
        elif kind in (tuple, list, dict, MappingProxyType):
            self._add_container(value)
        elif kind in (set, frozenset):
            self._add_tagged("set", *sorted(value, key=_get_sort_key))
        elif kind is slice:
            self._add_tagged("slice", value.start, value.stop, value.step)
        elif kind is CodeType:
            self._add_bytecode(value)
        elif id(value) in self._visited:
            self._write(f"reference {self._visited[id(value)][0]}")
        else:
            self._visited[id(value)] = len(self._visited), value
            self._add_object(value)

    def _write(self, *pieces: str | bytes) -> None:
        for piece in pieces:
            data = piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece
            self.sha256.update(len(data).to_bytes(8))
            self.sha256.update(data)

    def _add_tagged(self, tag: str, *parts: Any) -> None:
        self._write(f"<{tag} {len(parts)}>")
        for part in parts:
            self.add(part)

    def _add_container(self, value: Any) -> None:
        if id(value) in self._ancestors:
            self._write(f"cycle {self._ancestors.index(id(value))}")
            return
        self._ancestors.append(id(value))
        items = value if isinstance(value, tuple | list) else value.items()
        self._add_tagged(type(value).__name__, *items)
        self._ancestors.pop()

    def _add_object(self, value: Any) -> None:
        overloads = [overload[1:] for overload in self._overloads if overload[0] is value]
        if overloads:
            self.precompiled.append(value)
            self._add_tagged("overloads", *overloads)
        if description := describe_numba_object(value):
            kind, definition = description[:2]
            if kind == "intrinsic" and is_fastac_code(definition):  # kernel sources cover it
                description = kind, definition.__name__
            elif kind != "type" and (kind != "jit" or self.precompiled):
                # Jitted helpers are recompiled, unless a precompiled one calls them.
                self.precompiled.append(value)
            self._add_tagged(*description)
        elif not self._is_in_package and _is_package_code(value):
            self._add_package_code(value)
        elif isinstance(value, FunctionType | ModuleType):
            self._add_code(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, enum.Enum):
            self._add_tagged("member", type(value), value.name, value.value)
        elif isinstance(value, staticmethod | classmethod):
            self._add_tagged(type(value).__name__, value.__func__)
        elif isinstance(value, property):
            self._add_tagged("property", value.fget, value.fset, value.fdel)
        elif isinstance(value, functools.cached_property):
            self._add_tagged("property", value.func)
        elif isinstance(value, functools.partial):
            self._keywords.update(value.keywords)
            self._add_tagged("partial", value.func, value.args, value.keywords)
        elif inspect.ismethod(value):
            self._add_tagged("method", value.__func__, value.__self__)
        elif isinstance(value, np.dtype):
            self._add_tagged("dtype", str(value))
        elif isinstance(value, getattr(sys.modules.get("gymnasium"), "Space", ())):
            self._add_tagged("space", type(value), vars(value) | {"_np_random": None})
        elif isinstance(value, logging.Logger):
            self._add_tagged("logger")
        elif _is_global_generator(value):  # its state differs in every process
            self._add_tagged("global generator", type(value))
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            self._add_tagged("namedtuple", type(value), getattr(value, "__dict__", {}), *value)
        else:
            self._add_instance(value)

    def _add_package_code(self, value: FunctionType | ModuleType) -> None:
        """Follow an installed package's code if it is small, and otherwise hash its files.

        A function of pytest or matplotlib reaches thousands of others, and locks and open files.
        """
        if _Probe(self.portable).can_follow(value):
            self._is_in_package = True
            self._add_code(value)
            self._is_in_package = False
            return
        namespace = get_namespace(value)
        if not self.portable:  # machine code would depend on values that are omitted here
            self.unhashable.append(f"code of {namespace['__name__']}")
        parts = [namespace["__name__"], _hash_sources(find_installed_root(namespace["__file__"]))]
        references: Any = {name: item for name, item in namespace.items() if not _is_dunder(name)}
        if isinstance(value, FunctionType):
            parts += value.__qualname__, value.__code__.co_firstlineno, read_closure(value)
            parts += value.__defaults__, value.__kwdefaults__
            references = dict(iterate_references(value))
        constants = {
            name: references[name] for name in sorted(references) if _is_constant(references[name])
        }
        self._add_tagged("package", *parts, constants)

    def _add_code(self, value: FunctionType | ModuleType) -> None:
        if isinstance(value, FunctionType):
            self._add_function(value)
        else:
            self._add_module(value)

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        if self.portable and function in _declared:
            self._add_tagged("built-in", *_declared[function])
            return
        if not is_user_defined(function):
            # A library's decorator may have a user's function in its closure.
            package = function.__globals__["__name__"].partition(".")[0]
            contents = list(read_closure(function).values())
            if package == "functools" and hasattr(function, "registry"):
                contents = [function.registry]  # singledispatch's closure has a cache too
            self._add_tagged("library", package, function.__name__, *contents)
            return
        syntax = find_syntax(code) if self.portable else None
        variables = syntax.variables if syntax else {}
        self._keywords |= syntax.keywords if syntax else {None}
        used = dict(iterate_references(function))
        global_names = set()
        for nested in walk_code(code):
            self._attributes.update(nested.co_names)
            for opname, argument in get_instructions(nested):
                if opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    global_names.add(argument)
                elif opname == "IMPORT_NAME":
                    self._check_import(argument)
        # The remaining names are builtins, or undefined.
        used |= {(name,): name for name in global_names - {path[0] for path in used}}
        paths = {(str(variables.get(path[0], path[0])), *path[1:]): path for path in used}
        self._parameters += _list_parameters(code)
        self._add_tagged(
            "function",
            syntax.tree if syntax else code,
            function.__defaults__,
            function.__kwdefaults__,
            {name: value for name, value in vars(function).items() if not _is_dunder(name)},
            [(key, path[0] in global_names and path[0] not in function.__globals__, used[path])
             for key, path in sorted(paths.items())],
        )  # fmt: skip

    def _check_import(self, name: str) -> None:
        """An import inside a function may give other code each time that it runs."""
        package = name.partition(".")[0]
        module = sys.modules.get(package)
        if not (is_installed(module) if module else is_library(package)):
            self.unhashable.append(f"the module {name}, which a function imports")

    def _add_bytecode(self, code: CodeType) -> None:
        self._add_tagged(
            "bytecode",
            *(code.co_code, code.co_exceptiontable, code.co_consts, code.co_names),
            *(code.co_varnames, code.co_freevars, code.co_cellvars, code.co_flags & _FLAG_MASK),
            *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        )

    def _add_module(self, module: ModuleType) -> None:
        """A module that is passed around may have any of its attributes read."""
        if not is_user_defined(module) or is_fastac_code(module):
            self._add_tagged("module", module.__name__)
            return
        names = sorted(
            name for name in vars(module) if not _is_dunder(name) or name == "__getattr__"
        )
        self._add_tagged("namespace", {name: vars(module)[name] for name in names})

    def _add_class(self, cls: type) -> None:
        module = sys.modules.get(cls.__module__)
        if module and (not is_user_defined(module) or is_fastac_code(module)):
            self._add_tagged("library", cls.__module__.partition(".")[0], cls.__name__)
            return
        members = {
            name: value
            for name, value in sorted(vars(cls).items())
            if _is_authored_attribute(cls, name)
        }
        if issubclass(cls, enum.Enum):
            members["__members__"] = {name: item.value for name, item in cls.__members__.items()}
        elif dataclasses.is_dataclass(cls):
            members["__dataclass_fields__"] = [
                (field.name, field.default_factory if callable(field.default_factory) else None)
                for field in dataclasses.fields(cls)
            ]
        elif module and is_installed(module) and not issubclass(cls, tuple):
            # The methods of an installed package reach most of it, so hash its file instead.
            members = {
                name: value for name, value in members.items() if not hasattr(value, "__get__")
            }
            members["__file__"] = Path(str(module.__file__)).read_bytes()
        self._add_tagged("class", cls.__name__, cls.__bases__, members)

    def _add_instance(self, value: Any) -> None:
        if hasattr(type(value), "content_hash") and is_fastac_code(inspect.getmodule(type(value))):
            parts = getattr(value, "identity_parts", None) or value.content_hash
            self._add_tagged("fastac", parts)
            return
        if isinstance(value, BuiltinFunctionType) and not inspect.ismodule(value.__self__):
            self._add_tagged("method", value.__name__, value.__self__)
            return
        if isinstance(value, BuiltinFunctionType | np.ufunc):
            self._add_compiled_function(value)
            return
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
            if not isinstance(reduced, str):
                reduced = (*reduced[:3], *(list(items or ()) for items in reduced[3:5]))
        except Exception:
            self.unhashable.append(type(value).__qualname__)
            reduced = None
        attributes = getattr(value, "__dict__", {})
        if isinstance(reduced, str):  # a global that pickle saves by name, such as np.sum
            self._add_tagged("global", reduced, attributes.get("__wrapped__"))
        else:  # a class's own pickling may leave attributes out
            module = sys.modules.get(type(value).__module__)
            is_trusted = module is not None and not is_user_defined(module)
            self._add_tagged("instance", type(value), reduced, None if is_trusted else attributes)

    def _add_compiled_function(self, function: Any) -> None:
        """Only the name of a library's C function or ufunc identifies it."""
        name = function.__name__
        modules = [getattr(function, "__module__", None) or "numpy", "scipy.special"]
        for module in map(sys.modules.get, modules):
            if module and getattr(module, name, None) is function and is_installed(module):
                self._add_tagged("library", module.__name__.partition(".")[0], name)
                return
        self.unhashable.append(f"the compiled function {name}")


class _Probe(_Hasher):
    """A trial hash, which stops at the first unhashable value or after too many functions."""

    def can_follow(self, value: Any) -> bool:
        self._is_in_package, self._function_count = True, 0
        try:
            self.add(value)
        except _ProbeLimitError, RecursionError:
            return False
        return not self.unhashable

    def _add_object(self, value: Any) -> None:
        self._function_count += isinstance(value, FunctionType) and _is_package_code(value)
        if self.unhashable or self._function_count > _MAX_INSTALLED_FUNCTIONS:
            raise _ProbeLimitError
        super()._add_object(value)


def _is_global_generator(value: Any) -> bool:
    """Whether the functions of `random` or of `numpy.random` are the methods of `value`."""
    modules = map(sys.modules.get, ("random", "numpy.random"))
    return any(module and value is module.random.__self__ for module in modules)


def _is_constant(value: Any) -> bool:
    """Whether a value is a scalar, an array or a tuple of these. Lists and dicts may be caches."""
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in (*_CONSTANT_TYPES, np.ndarray) or isinstance(value, np.generic)


def _is_package_code(value: Any) -> bool:
    """Whether a value is a function or a module of an installed package, other than a library."""
    if not is_user_defined(value) or is_fastac_code(value):
        return False
    return is_installed_file(get_namespace(value).get("__file__") or "")


@functools.cache
def _hash_sources(root: Path) -> str:
    sha256 = hashlib.sha256()
    for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
        sha256.update(hashlib.sha256(path.read_bytes()).digest())
    return sha256.hexdigest()


def _list_parameters(code: CodeType) -> list[str]:
    """The parameters of a function and of those nested in it, without comprehensions' iterators."""
    return [
        name
        for nested in walk_code(code)
        for name in nested.co_varnames[: nested.co_argcount + nested.co_kwonlyargcount]
        if name.isidentifier() and not nested.co_name.startswith("__annotate")
    ]


def _get_sort_key(item: Any) -> str:
    """Order a set's items as every process does. Any order is safe, but may change the hash."""
    if isinstance(item, (*_CONSTANT_TYPES, tuple, enum.Enum, np.generic)):
        return repr(item)
    return getattr(item, "__qualname__", "")


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_authored_attribute(cls: type, name: str) -> bool:
    """Whether a class attribute is the author's, and not generated by this version of Python."""
    value = vars(cls)[name]
    function = getattr(value, "__func__", value)
    if isinstance(function, FunctionType):
        is_record = dataclasses.is_dataclass(cls) or issubclass(cls, tuple | enum.Enum)
        is_template = function.__code__.co_filename == "<string>" and name in _GENERATED_METHODS
        is_generated = is_record and (is_template or not is_user_defined(function))
        return not is_generated and not name.startswith("__annotate")
    if issubclass(cls, enum.Enum):
        return not name.startswith("_") and name not in cls.__members__
    is_field = inspect.ismemberdescriptor(value) or name in getattr(cls, "_fields", ())
    return not (_is_dunder(name) or is_field or name in ("_abc_impl", "_is_protocol"))
