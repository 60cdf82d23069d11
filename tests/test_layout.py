"""The package's imports."""

import importlib
import importlib.metadata
import pkgutil
import re
import sys
import tomllib
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import convert

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("convert", include_external_packages=True, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_two_files_import_each_other(imports):
    assert [(a, b) for a, others in imports.items() for b in others if a in imports[b]] == []


def test_no_function_hides_a_package():
    for name in (each.name for each in pkgutil.iter_modules(convert.__path__) if each.ispkg):
        assert importlib.import_module(f"convert.{name}") is getattr(convert, name)
        assert name not in convert.__all__


def test_whatever_is_imported_is_declared(imports):
    groups = PROJECT["dependencies"], *EXTRAS.values()
    declared = {canonicalize_name(Requirement(each).name) for group in groups for each in group}
    providers = importlib.metadata.packages_distributions()
    outside = {name for name in imports if not re.match(r"convert\b", name)} - sys.stdlib_module_names
    assert len(outside) > 15
    assert [
        name for name in outside if not declared.intersection(map(canonicalize_name, providers[name]))
    ] == []


@pytest.mark.parametrize("version", ["2.6.0+rocm6.4.1", "2.8.0+rocm7.0.0"])
def test_the_pytorch_of_amds_images_is_not_replaced(version):
    requirements = (Requirement(each) for group in EXTRAS.values() for each in group)
    assert {version in each.specifier for each in requirements if each.name == "torch"} == {True}
