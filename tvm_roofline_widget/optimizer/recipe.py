"""All that turns one module into a faster one: as a thing to do, and as a script that does it."""

import ast
import functools
import importlib.util
import inspect
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from ..core.errors import tvm_errors
from ..counting.signature import parameters
from ..models.layers.tracing import TRACE_LAYERS
from ..models.relax_specs import dims_of
from ..models.workload import Subject
from ..tvm_glue import batch_norms, type_hash
from ..tvm_glue.ir_text import to_text
from ..tvm_glue.relax_patches import quick_tvmscript
from ..tvm_glue.unscheduled import remember_form
from . import replay
from .proposals import Proposal
from .rewrites import packing
from .rewrites.calls import dtype_of
from .rewrites.registry import Rewrite

_HEADER = '''\
"""Makes one model faster. Written by tvm_roofline_widget, and needs only TVM and NumPy.

    executable = tvm.compile(apply(mod), TARGET)

`mod` is the module that MADE_FOR describes; the values of its weights may differ. For an ONNX
model, that is what `tvm.relax.frontend.onnx.from_onnx(model, shape_dict=...)` gives.
"""'''
_REFUSAL = """\
    if fingerprint(mod) != FINGERPRINT:
        raise ValueError(
            f"This script was made for {MADE_FOR} with TVM {TVM_VERSION}. The module that it was "
            "given has other operators, attributes, wiring or shapes. Optimize that module itself."
        )"""
_OTHER_KERNELS = """\
    kernels = known_kernels(mod, KERNELS)
    if kernels.keys() != kernel_fingerprints(mod).keys():
        raise ValueError(
            "These weights lead to other kernels than those that this script schedules, as when "
            "an exponent has changed, or tied weights have parted. Optimize that module itself."
        )"""
_RESCHEDULE = """\
    for name, known in kernels.items():
        if known in schedules:
            reschedule(mod, name, *schedules[known])"""
_PACK = """\
    packings = {name: PACKINGS[known] for name, known in kernels.items() if known in PACKINGS}
    mod = pack_constants(mod, packings)"""


@dataclass(frozen=True)
class Recipe:
    subject: Subject
    rewrites: tuple[Rewrite, ...]
    rewritten: Any
    """What they make of the subject."""
    schedules: Mapping[str, Proposal] = field(default_factory=dict)
    """By the name of a kernel of `rewritten`."""

    @property
    def packings(self) -> dict[str, list[tuple[int, int, int]]]:
        return {
            name: [(p.parameter, p.axis, p.width) for p in proposal.packings]
            for name, proposal in self.schedules.items()
            if proposal.packings
        }

    def module(self) -> Any:
        if not self.schedules:
            return self.rewritten
        mod = self.rewritten.clone()
        for name, proposal in self.schedules.items():
            func = proposal.schedule.mod["main"]
            if not proposal.packings:  # So that padding is not taken for useful work.
                remember_form(proposal.start, func)
            replay.put_kernel(mod, name, func)
        if not (packings := self.packings):
            return mod
        return rewrite_module(functools.partial(packing.pack_constants, packings=packings), mod)

    def for_another(self, subject: Subject) -> "Recipe":
        """The same rewrites of a module much like ours, and the schedules of the same kernels."""
        rewritten = functools.reduce(
            lambda m, r: rewrite_module(r, m), self.rewrites, subject.module
        )
        ours = replay.known_kernels(rewritten, replay.kernel_fingerprints(self.rewritten))
        packable = packing.constant_parameters(rewritten)
        schedules = {
            name: proposal
            for name, known in ours.items()
            if (proposal := self.schedules.get(known))
            and {each.parameter for each in proposal.packings} <= packable.get(name, set())
            and tvm_ffi.structural_equal(rewritten[name], self.rewritten[known], True)
        }
        return replace(self, subject=subject, rewritten=rewritten, schedules=schedules)


def rewrite_module(rewrite: Rewrite, mod: Any) -> Any:
    """It runs as a pass, since layers are followed through those."""
    as_pass = tvm.transform.module_pass(lambda mod, _: rewrite(mod.clone()), 0, "RooflineRewrite")
    with tvm_errors("It failed"), quick_tvmscript(), TRACE_LAYERS.held():
        return as_pass(mod)


def script_of(recipe: Recipe, target: Any) -> str:
    """Whatever comes from the user's model is in it as a literal."""
    subject, proposals = recipe.subject, recipe.schedules.values()
    files = [replay, *(sys.modules[rewrite.__module__] for rewrite in recipe.rewrites)]
    # `import_model` has done this, and TVM's own importers have not.
    decomposed = subject.is_relax and tvm_ffi.structural_equal(
        rewrite_module(batch_norms.decompose_norms, subject.module), subject.module
    )
    files += [batch_norms] * decomposed
    tensorizes = any(proposal.tensorizes for proposal in proposals)
    files += [packing] * bool(recipe.packings) + [type_hash] * tensorizes
    imports, sections = _sources(files)
    imports.update(line for proposal in proposals for line in proposal.imports)
    constants = {
        "MADE_FOR": "; ".join(_signature(subject, entry) for entry in subject.entries),
        "FINGERPRINT": replay.fingerprint(subject.module),
        "TVM_VERSION": tvm.__version__,
    }
    exported = sorted(
        str(var.name_hint)
        for var, func in subject.module.functions_items()
        if func.attrs.get("global_symbol") == var.name_hint
    )
    body = ["    mend_type_hash()"] * tensorizes
    body.append(f"    mod = as_module(mod, exported={exported!r})")
    body += ["    mod = decompose_norms(mod)"] * decomposed
    body += [_REFUSAL, *(f"    mod = {rewrite.__name__}(mod)" for rewrite in recipe.rewrites)]
    functions, starts, choices = [], [], []
    for number, (name, proposal) in enumerate(recipe.schedules.items(), 1):
        function = f"schedule_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}"
        functions.append(_block(f"def {function}(sch):", [*proposal.steps, "return sch"]))
        start = ""
        if not proposal.start.same_as(recipe.rewritten[name]):
            starts.append(f"UNSCHEDULED_{number} = {to_text(proposal.start)!r}")
            start = f", tvm.ir.load_json(UNSCHEDULED_{number})"
        choices.append(f"    {name!r}: [{function}{start}],")
    head = [f"{key} = {value!r}" for key, value in constants.items()]
    head.append(f"TARGET = tvm.target.Target({json.loads(str(target))!r})")
    if choices:
        entries = (f"{n!r}: {v}," for n, v in replay.kernel_fingerprints(recipe.rewritten).items())
        head += ["# The fingerprints of the kernels that the rewrites make."]
        head += [_block("KERNELS = {", entries), "}"]
        body += [_OTHER_KERNELS, _block("    schedules = {", choices), "    }", _RESCHEDULE]
    if recipe.packings:
        entries = (f"{name!r}: {found!r}," for name, found in recipe.packings.items())
        head += ["# For each kernel, the weights that are laid out anew: (parameter, axis, width)."]
        head += [_block("PACKINGS = {", entries), "}"]
        body.append(_PACK)
    parts = [
        "\n\n".join([_HEADER, _import_lines(imports), "\n".join(head)]),
        "\n".join(["def apply(mod):", *body, "    return mod"]),
        *functions,
        *sections,
        *starts,
    ]
    return "\n\n\n".join(parts) + "\n"


def kernel_script(name: str, proposal: Proposal, *, from_earlier: bool) -> str:
    """The code for one kernel, to copy."""
    steps = ["sch = tvm.s_tir.Schedule(func)", *proposal.steps, "return sch"]
    which = "as it was before you scheduled it" if from_earlier else "in a module that holds it"
    usage = f'# For the kernel {which}:\n# mod[{name!r}] = schedule(mod[{name!r}]).mod["main"]\n'
    imports = "\n".join(["import tvm", *proposal.imports])
    return "\n\n\n".join([imports, _block("def schedule(func):", steps), usage])


def _import_lines(imports: set[str]) -> str:
    """One line for each module."""
    names = defaultdict(list)
    for line in sorted(imports, key=lambda s: ("__future__" not in s, s.startswith("from"), s)):
        origin, separator, name = line.partition(" import ")
        names[origin + separator].append(name)
    return "\n".join(start + ", ".join(rest) for start, rest in names.items())


def _block(heading: str, lines: Iterable[str]) -> str:
    return "\n    ".join([heading, *lines])


def _signature(subject: Subject, entry: str) -> str:
    func = subject.function(entry)
    if isinstance(func, relax.Function):
        shown = [f"{param.name}: {_outline(param)}" for param in func.params]
    else:
        shown = [
            f"{p.name}: {p.dtype}"
            + ("" if p.shape is None else f"[{', '.join(map(str, p.shape))}]")
            for p in parameters(func)
        ]
    return f"{entry}({', '.join(shown)})"


def _outline(param: Any) -> str:
    if not isinstance(param.ty, relax.TensorType):
        return "..."
    sizes = (str(getattr(size, "value", size)) for size in dims_of(param.ty) or ())
    return f"{dtype_of(param)}[{', '.join(sizes)}]"


def _sources(files: list[ModuleType]) -> tuple[set[str], list[str]]:
    """The files' imports, and the rest of each, after that of the files that it imports."""
    imports: set[str] = set()
    sections: dict[ModuleType, str] = {}

    def add(file: ModuleType) -> None:
        text = inspect.getsource(file)
        tree = ast.parse(text)
        found = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in found:
            if isinstance(node, ast.ImportFrom) and node.level:
                relative = "." * node.level + str(node.module)
                add(sys.modules[importlib.util.resolve_name(relative, file.__package__)])
            elif isinstance(node, ast.ImportFrom):
                imports.update(f"from {node.module} import {ast.unparse(n)}" for n in node.names)
            else:
                imports.add(ast.unparse(node))
        title = (ast.get_docstring(tree) or "").partition("\n")[0]
        code = "\n".join(text.splitlines()[found[-1].end_lineno :]).strip()
        sections[file] = f"# ---- {title}\n\n{code}"

    for file in files:
        add(file)
    return imports, list(sections.values())
