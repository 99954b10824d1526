"""Every public name has a docstring with an example, and every example runs."""

import copy
import doctest
import inspect
import re

import pytest
import torch

import dgnn_fast
from dgnn_fast import data, models, nn, ops, pyg, testing
from dgnn_fast.data import generate


def exported(package):
    found = {k: v for k, v in vars(package).items() if callable(v) and not k.startswith("_")}
    return [found[name] for name in getattr(package, "__all__", found)]


PUBLIC = dict.fromkeys(
    [
        *(getattr(dgnn_fast, name) for name in dgnn_fast.__all__),
        *(item for package in (ops, nn, models, pyg) for item in exported(package)),
        data.FeatureEncoder,
        data.ReadOptions,
        data.NodeIds,
        data.Clock,
        testing.FivePromises,
    ]
)
# These have a docstring and need no example.
GENERATORS = generate.demo_stream, generate.feature_stream, generate.large_stream
# Methods that only the package itself calls.
INTERNAL = {
    "Clock": {"state_dict", "from_state_dict"},
    "FeatureEncoder": {"from_state_dict"},
    "Model": {"after_training", "check_labelled", "save_in"},
    "NodeIds": {"copy", "from_state_dict"},
}
each_name = pytest.mark.parametrize(
    "item", PUBLIC, ids=lambda item: f"{item.__module__}.{item.__name__}"
)


def members(item):
    """The public methods and properties that a class has from this package."""
    if not inspect.isclass(item):
        return {}
    ours = [base for base in item.__mro__ if base.__module__.startswith("dgnn_fast")]
    names = {name for base in ours for name in vars(base) if name[0] != "_" or name == "__call__"}
    found = {name: getattr(item, name, None) for name in sorted(names)}
    return {k: v for k, v in found.items() if inspect.isroutine(v) or isinstance(v, property)}


def docstrings(item):
    """The item and its members, each with the docstring written on it."""
    return [
        (part, inspect.cleandoc(part.__doc__ or "")) for part in (item, *members(item).values())
    ]


@pytest.fixture(scope="module")
def events():
    return generate.demo_stream(events=600, nodes=20)


@pytest.fixture(scope="module")
def model(events):
    return dgnn_fast.fit(events, epochs=1, device="cpu")


@each_name
def test_has_a_docstring_and_an_example(item):
    assert "Examples:" in (item.__doc__ or "") and ">>>" in item.__doc__
    bare = {name for name, member in members(item).items() if not inspect.getdoc(member)}
    assert bare <= INTERNAL.get(item.__name__, set())


def test_generators_have_a_docstring():
    assert all(function.__doc__ for function in GENERATORS)


@each_name
def test_sections_fit_the_signature(item):
    for part, text in docstrings(item):
        if listed := re.search(r"^Args:\n((?: {4}.*\n?)+)", text, re.M):
            names = re.findall(r"^ {4}\**(\w+):", listed[1], re.M)
            assert set(names) <= set(inspect.signature(part).parameters), part
        if "\nReturns:\n" in text:
            assert "return" in part.__annotations__, part


@each_name
def test_examples_run(item, events, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part, text in docstrings(item):
        names = {"torch": torch, "dgnn_fast": dgnn_fast, "ops": ops, "nn": nn, "events": events}
        test = doctest.DocTestParser().get_doctest(text, names, repr(part), None, None)
        if any(re.search(r"\bmodel\.", example.source) for example in test.examples):
            test.globs["model"] = copy.deepcopy(model)  # An example may observe events.
        report = []
        result = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
        assert not result.failed, "".join(report)
