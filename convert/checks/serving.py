"""The session that a bundle's verdict assumes, and what that verdict leaves unproved."""

from collections.abc import Iterator

from convert.bundle.layout import INPUTS, arrays_file
from convert.checks.verdict import has_run_on_a_gpu, parity_runs
from convert.results.deployment import Serving
from convert.results.manifest import Manifest
from convert.runtime.child.options import CPU, providers_with_options
from convert.targets.registry import CHECKED, TARGETS, get_target

_BUILT_IN = """providers = {providers!r}
session = ort.InferenceSession({model!r}, providers=providers)
"""
_PLUGIN = """import onnxruntime_ep_migraphx as plugin

for name, path in zip(plugin.get_ep_names(), plugin.get_library_paths()):
    ort.register_execution_provider_library(name, path)
devices = [each for each in ort.get_ep_devices() if each.ep_name == {first!r}]
options = ort.SessionOptions()
options.add_provider_for_devices([devices[{device}]], {options!r})
session = ort.InferenceSession({model!r}, options)
"""
_RUN = """if session.get_providers()[: {count}] != {names!r}:
    raise RuntimeError("A provider has not started, and the model would run on the CPU.")
feed = {{name: np.asarray(samples[0]) for name, samples in np.load({inputs!r}).items()}}
{narrowing}outputs = session.run(None, feed)
"""


def serving_of(manifest: Manifest) -> Serving:
    target, recipe, model = get_target(manifest.target), manifest.recipe, manifest.graphs[0].model
    device = int(recipe.get("device") or 0)
    request = {
        "providers": target.providers,
        "device": device,
        "options": recipe.get("provider_options") or {},
    }
    wanted = providers_with_options(request, target.runtime, target.is_plugin, {})
    names, options = [name for name, _ in wanted], [each for _, each in wanted]
    halves = [port.name for port in manifest.graphs[0].inputs if port.dtype == "float16"]
    opening = _PLUGIN if target.is_plugin else "\n" + _BUILT_IN
    example = f"import numpy as np\nimport onnxruntime as ort\n{opening}{_RUN}".format(
        providers=[*wanted, CPU],
        model=model,
        first=names[0],
        device=device,
        options=options[0],
        count=len(names),
        names=names,
        inputs=arrays_file(model, INPUTS),
        narrowing="".join(f"feed[{name!r}] = feed[{name!r}].astype(np.float16)\n" for name in halves),
    )
    return Serving([*names, CPU], [*options, {}], example)


def nodes_on_rocm(manifest: Manifest) -> int:
    return sum(node.placement == "rocm" for graph in manifest.graphs for node in graph.audit.nodes)


def unproved(manifest: Manifest) -> Iterator[str]:
    runs, recipe = parity_runs(manifest), manifest.recipe
    if not has_run_on_a_gpu(runs):
        emulated = f", and {manifest.precision.upper()} is emulated" * (manifest.parity.basis == "emulated")
        yield (
            f"It has not run on an AMD GPU: its placement is predicted{emulated}. "
            "Run convert validate --require-gpu on the machine that will serve it."
        )
        if (target := TARGETS.get(manifest.target)) and target.evidence != CHECKED:
            yield f"The rules for {target.name} are {target.evidence}, and not checked against a real build."
    if manifest.weights.random:
        yield "Its weights are random, so only the conversion has been tested."
    if all(sample["kind"] != "user" for sample in manifest.parity.samples):
        yield "It has been compared with its source only on built-in inputs. Give your own with --samples."
    if not manifest.accuracy:
        yield "Its accuracy has not been measured. Give labelled data with --data."
    if any(check.basis == "assumed" for check in manifest.preprocessing):
        yield "Its preprocessing is assumed. State it with --preprocess."
    if waived := [
        *recipe.get("allow_warnings", ()),
        *(f"{op} on the CPU" for op in recipe.get("allow_cpu", ())),
    ]:
        yield f"These were allowed, and not ruled out: {', '.join(waived)}."
    if not manifest.is_placement_gated:
        yield "Its placement could not fail it, because of --no-placement-gate."
    yield "Its speed has not been recorded. convert bench measures it."
