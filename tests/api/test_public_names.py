"""The public names load lazily, need no extra, and are documented."""

import pydoc
import subprocess
import sys

import pytest
from support.manual import ROOT, load_generator

import fastac
from fastac.results.arrays import StoredArrays
from fastac.settings.execution import Execution
from fastac.settings.training import Settings

EXTRAS = ("matplotlib", "jinja2", "pandas", "xarray", "h5netcdf", "gymnasium")


def test_import_is_lazy_and_help_needs_no_extra():
    code = f"""
import pydoc, sys
sys.modules.update(dict.fromkeys({EXTRAS}))  # importing them now fails
import fastac
assert "numpy" not in sys.modules
from fastac import *
assert "open_results" in pydoc.render_doc(fastac) and callable(train)
assert fastac.statistics.summarize([1.0, 3.0]).value == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="trian"):
        _ = fastac.trian


@pytest.mark.parametrize("function", ["train", "sweep"])
def test_help_lists_every_option_as_a_keyword(function):
    text = pydoc.render_doc(getattr(fastac, function), renderer=pydoc.plaintext)
    names = [*Settings.get_field_names(), *Execution.get_field_names()]
    assert [name for name in names if f" {name}: " not in text] == []
    assert "seeds: Runs of each configuration. Default: 4." in text and "--" not in text


@pytest.mark.parametrize("path", load_generator().GENERATED_FILES)
def test_generated_file_is_current(path):
    expected = load_generator().GENERATED_FILES[path]()
    assert (ROOT / path).read_text(encoding="utf-8") == expected, "run python docs/generate.py"


def test_every_public_callable_documents_its_parameters():
    generator, problems = load_generator(), []
    for _, name, instance in generator.iterate_public_names():
        description, sections = generator.parse_docstring(instance)
        if not description:
            problems.append(f"{name} has no description")
        if generator.is_called_by_users(name, instance):
            parameters = set(generator.get_signature(instance).parameters)
            documented = {
                key.lstrip("*") for key in generator.parse_entries(sections.get("Args", ""))
            }
            if documented != parameters:
                problems.append(f"{name}: Args and signature differ in {documented ^ parameters}")
    assert problems == []


def test_annotations_declare_every_attribute_of_results():
    declared = {*StoredArrays.__annotations__, *fastac.Results.__annotations__}
    for path in (ROOT / "tests" / "data" / "format_v1").glob("*.h5"):
        if path.stem != "evaluation":
            assert set(dir(fastac.open_results(path)[0])) <= declared, path
