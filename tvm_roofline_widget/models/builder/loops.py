"""Kernels whose steps depend on each other, such as a scatter's, which no `te.compute` can hold.

They are ordinary blocks, so TVM's default schedules bind them to a GPU's threads.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from .builder import Builder, dtype_of, shape_of
from .indexing import missing_value
from .sizes import Size, all_hold, as_expr, larger, product, select, smaller

_OPAQUE = 8
"""The `op_pattern` of a kernel that `FuseOps` leaves alone."""

store = T.buffer_store
"""`store(buffer, value, index)`."""


def loop_kernel(
    builder: Builder,
    name: str,
    results: Sequence[tuple[Sequence[Size], str]],
    write: Callable[..., None],
    *operands: Any,
) -> list[Any]:
    """Emit a kernel that `write(outputs, *operands)` spells out, with `independent` and `steps`.

    `results` has each output's shape and type. An operand is a tensor, a size, or None.
    """

    def kernel(shapes: list[Any], *given: Any) -> Any:
        def body(inputs: list[Any], outputs: list[Any]) -> Any:
            buffers = iter(inputs)
            with IRBuilder() as code, T.seq_scope():
                write(outputs, *(next(buffers) if isinstance(x, te.Tensor) else x for x in given))
            return code.get().body  # The scope is a pragma, of which a compiler would warn.

        tensors = [x for x in given if isinstance(x, te.Tensor)]
        return te.extern(
            shapes,
            tensors,
            body,
            name="root",
            in_buffers=[tirx.decl_buffer(x.shape, x.dtype, "input") for x in tensors],
            out_buffers=list(map(tirx.decl_buffer, shapes, (dtype for _, dtype in results))),
        )

    shapes = [list(map(as_expr, shape)) for shape, _ in results]
    made = builder.blocks.emit_te(
        kernel, shapes, *operands, primfunc_name_hint=name, primfunc_attrs={"op_pattern": _OPAQUE}
    )
    return [made] if len(results) == 1 else [builder.emit(made[n]) for n in range(len(results))]


@contextlib.contextmanager
def steps(*extents: Size) -> Iterator[list[Any]]:
    """Loops that run in order."""
    with contextlib.ExitStack() as loops:
        yield [loops.enter_context(T.serial(as_expr(0), as_expr(extent))) for extent in extents]


@contextlib.contextmanager
def independent(name: str, *extents: Size) -> Iterator[list[Any]]:
    """Loops whose iterations may run side by side. All of a kernel's work is inside such loops."""
    bounds = list(map(as_expr, extents or [1]))
    with steps(*bounds) as loops, T.sblock(name):
        indices = list(map(T.axis.spatial, bounds, loops))
        T.reads()  # No schedule binds a block that declares a read of what it writes.
        yield indices[: len(extents)]


@contextlib.contextmanager
def only_if(condition: Any) -> Iterator[None]:
    with T.If(as_expr(condition)), T.Then():
        yield


def scatter(
    builder: Builder,
    data: Any,
    indices: Any,
    updates: Any,
    place: Callable[[list[Any], Any], list[Any]],
    ordered: Sequence[int],
    combine: Callable[[Any, Any], Any] = lambda _, new: new,
) -> Any:
    """A copy of `data`, with each update combined into its place, `place(index, indices)`.

    A place is as for `look_up`. Updates may collide only along their `ordered` axes. One that is
    out of range spoils the nearest entry instead, with NaN, the least integer, or False.
    """
    dims, dtype = shape_of(data), dtype_of(data)
    spoilt = missing_value(dtype)

    def write(outputs: list[Any], old: Any, given: Any, new: Any) -> None:
        (out,), axes = outputs, range(len(new.shape))
        with independent("copy", *out.shape) as at:
            store(out, old[tuple(at)], at)
        free = [axis for axis in axes if axis not in ordered]
        with (
            independent("scatter", *(new.shape[axis] for axis in free)) as outer,
            steps(*(new.shape[axis] for axis in ordered)) as inner,
            only_if(product(out.shape) > 0),
        ):
            known = dict(zip([*free, *ordered], [*outer, *inner], strict=True))
            at = [known[axis] for axis in axes]
            target, inside = place(at, lambda *index: given[index]), []
            for axis, extent in enumerate(out.shape):
                if isinstance(target[axis], list):
                    index = target[axis][0].astype("int64")
                    inside += [index >= -extent, index < extent]
                    index = select(index < 0, index + extent, index)
                    target[axis] = smaller(larger(index, 0), extent - 1)
            value = combine(out[tuple(target)], new[tuple(at)])
            store(out, select(all_hold(*inside), value, spoilt), target)

    return loop_kernel(builder, "scatter", [(dims, dtype)], write, data, indices, updates)[0]


def nonzero(builder: Builder, flags: Any) -> Any:
    """The indices of the true elements, as a matrix with a row for each axis."""
    zero, dims = as_expr(0), shape_of(flags)

    def count(outputs: list[Any], given: Any) -> None:
        with independent("count"):
            store(outputs[0], zero, [zero])
            with steps(*given.shape) as at:
                store(outputs[0], outputs[0][zero] + given[tuple(at)].astype("int64"), [zero])

    def gather(outputs: list[Any], given: Any) -> None:
        out, found = outputs
        with independent("nonzero"):
            store(found, zero, [zero])
            with steps(*given.shape) as at, only_if(given[tuple(at)]):
                for axis, index in enumerate(at):
                    store(out, index, [as_expr(axis), found[zero]])
                store(found, found[zero] + 1, [zero])

    counter = [1], "int64"
    (total,) = builder.read_sizes(*loop_kernel(builder, "count_nonzero", [counter], count, flags))
    results = [([len(dims), total], "int64"), counter]
    return loop_kernel(builder, "nonzero", results, gather, flags)[0]
