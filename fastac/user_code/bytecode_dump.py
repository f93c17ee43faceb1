"""Describe code objects as plain data.

Other versions of Python run this file as a script, so it uses only the standard library and the
syntax of Python 3.11. The script compiles the source on its standard input and executes none of it.
"""

import dis
import marshal
import sys
from types import CodeType
from typing import Any

Instructions = list[tuple[str, str]]


def list_instructions(code: CodeType) -> Instructions:
    """The name of each operation, with its argument if that is a string."""
    return [
        (instruction.opname, instruction.argval if isinstance(instruction.argval, str) else "")
        for instruction in dis.get_instructions(code)
        if instruction.opname != "EXTENDED_ARG"
    ]


def dump_code(code: CodeType) -> dict[str, Any]:
    """The fields of a code object that fastac 0.1.0 hashed. Nested code objects become dicts."""
    constants = [dump_code(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return {
        "location": (code.co_name, code.co_firstlineno),
        "bytecode": code.co_code,
        "fields": (tuple(constants), code.co_names, code.co_varnames),
        "instructions": list_instructions(code),
    }


if __name__ == "__main__":
    module = compile(sys.stdin.buffer.read().decode(), "", "exec", dont_inherit=True)
    marshal.dump(dump_code(module), sys.stdout.buffer, 4)
