"""Runs a cell's body as IPython itself would."""

import ast
from collections.abc import Iterator
from types import CodeType, TracebackType
from typing import Any

_HIDDEN_MODULES = (
    *("magic.magics", "magic.cell", "pipeline.record"),
    *("tvm_glue.call_patches", "tvm_glue.saved_tir", "capture.recorder"),
)


class Cell:
    """Compiled under a name that `inspect` can find, since TVMScript reads its own source."""

    def __init__(self, shell: Any, text: str, *, first_line: int) -> None:
        self._shell = shell
        self.running = False
        """Stays true if the cell raises."""
        source = "\n" * (first_line - 1 + _leading_blanks(text)) + shell.transform_cell(text)
        result = shell.displayhook.exec_result
        number = getattr(result, "execution_count", None) or shell.execution_count
        name = shell.compile.cache(source, number, raw_code=source)
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self._body: CodeType = shell.compile(tree, name, "exec")
        self._last: CodeType | None = last and shell.compile(
            ast.Expression(last.value), name, "eval"
        )

    def run(self, local_namespace: Any) -> Any:
        """Returns the value of the last expression."""
        namespaces = (self._shell.user_global_ns, local_namespace)
        self.running = True
        exec(self._body, *namespaces)
        value = eval(self._last, *namespaces) if self._last else None
        self.running = False
        return value

    def names(self) -> Iterator[str]:
        for code in filter(None, (self._body, self._last)):
            yield from names_in(code)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _leading_blanks(text: str) -> int:
    """`transform_cell` drops them, which would shift the line numbers."""
    return next((n for n, line in enumerate(text.splitlines()) if line.strip()), 0)


def show_as_users_own(shell: Any, error: BaseException, *, frames: bool = True) -> None:
    """Have IPython show `error` without the frames of the magic, or without any."""
    kept = []
    step = error.__traceback__ if frames else None
    while step:
        module = str(step.tb_frame.f_globals.get("__name__"))
        if module.removeprefix("tvm_roofline_widget.") not in _HIDDEN_MODULES:
            kept.append(step)
        step = step.tb_next
    trimmed = None
    for step in reversed(kept):
        trimmed = TracebackType(trimmed, step.tb_frame, step.tb_lasti, step.tb_lineno)
    if hasattr(error, "_render_traceback_"):
        return

    def render() -> list[str]:
        del vars(error)["_render_traceback_"]
        formatter = shell.InteractiveTB
        if trimmed is None:
            return list(formatter.get_exception_only(type(error), error))
        return list(formatter.structured_traceback(type(error), error, trimmed, tb_offset=0))

    vars(error)["_render_traceback_"] = render
