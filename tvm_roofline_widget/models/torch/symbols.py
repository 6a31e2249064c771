"""Turns torch's formulas for sizes, which are SymPy's, into TVM's."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import tvm
from tvm import tirx

from ...core.errors import RooflineError
from ...core.work import is_float
from ..builder.refusals import UnsupportedError
from ..builder.sizes import Size, as_expr, as_size, equal, is_symbolic, larger, simplified
from ..relax_specs import Shapes, bind_dimensions, symbol_sizes
from .steps import expression_of


def _real(x: Any) -> Any:
    return x.astype("float64")


def _truncated(x: Any) -> Any:
    return x.astype("int64")


def _floor(x: Any) -> Any:
    return _truncated(x) - (_real(_truncated(x)) > _real(x)).astype("int64")


def _calls_a_function(expr: Any) -> bool:
    """Whether it has a root or the like, which TVM allows in a kernel but not in a shape."""
    parts = (getattr(expr, name, None) for name in ("a", "b", "value", "condition"))
    return isinstance(expr, tvm.ir.Call) or any(map(_calls_a_function, filter(is_symbolic, parts)))


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *terms: functools.reduce(function, terms)


def _guarded(division: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The VM works out every size before it checks any, and dividing by 0 would end the process."""

    def divide(a: Any, b: Any) -> Any:
        if isinstance(b, tirx.IntImm):
            return division(a, b)
        return division(a, tirx.Select(equal(b, 0), as_expr(1), b))

    return divide


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, tirx.IntImm) and 0 < exponent.value < 9:
        return functools.reduce(operator.mul, [base] * exponent.value)
    return tirx.power(_real(base), _real(exponent))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Abs": tirx.abs,
    "Max": _folded(tirx.max),
    "Min": _folded(tirx.min),
    "Pow": _power,
    "FloatPow": _power,
    "PowByNatural": lambda base, exponent: _truncated(_power(base, exponent)),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _guarded(tirx.floordiv)),
    **dict.fromkeys(("Mod", "PythonMod"), _guarded(tirx.floormod)),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _real(a) / _real(b)),
    **dict.fromkeys(("FloorToInt", "floor"), _floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), lambda x: -_floor(-x)),
    "TruncToInt": _truncated,
    "RoundToInt": lambda x: _truncated(tirx.nearbyint(_real(x))),
    "ToFloat": _real,
    "TruncToFloat": tirx.trunc,
    "Identity": lambda x: x,
    "Where": tirx.Select,
    "And": tirx.all,
    "Or": tirx.any,
    "Not": tirx.Not,
    "Equality": lambda a, b: tirx.all(a <= b, a >= b) if a.ty != b.ty else tirx.EQ(a, b),
    "Unequality": lambda a, b: tirx.any(a < b, a > b) if a.ty != b.ty else tirx.NE(a, b),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    **{
        f"OpaqueUnaryFn_{name}": lambda x, name=name: getattr(tirx, name)(_real(x))
        for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh")
    },
}


class Symbols:
    """What each of a program's symbols stands for in the Relax function."""

    def __init__(
        self, inputs: Mapping[str, Sequence[Any]], names: Mapping[Any, str], shapes: Shapes
    ) -> None:
        """`inputs` has each input's sizes as torch has them, and `shapes` fixes some."""
        dims = {name: [sympy.sympify(expression_of(n)) for n in inputs[name]] for name in inputs}
        free = sorted(
            {s for shape in dims.values() for n in shape for s in n.free_symbols}, key=str
        )
        self._names = {symbol: sympy.Symbol(names.get(symbol, symbol.name)) for symbol in free}
        self._fixed = self._fixed_by(shapes, dims)
        self._sizes: dict[Any, Size] = {}
        self._parts: dict[Any, Any] = {}
        self._axes = {
            n: f"axis {at} of {name!r}"
            for name in reversed(dims)
            for at, n in enumerate(dims[name])
        }
        self.by_kernel: Callable[[Any], Size]
        """Has a kernel work out a whole number. It is set once there is a function to put it in."""
        self.conditions: list[tuple[Any, str]] = []
        """What the inputs' shapes must meet beyond their types, each with its message."""
        for symbol in free:
            if symbol not in self._fixed and any(symbol in shape for shape in dims.values()):
                self.define(symbol, tirx.Var(self.text(symbol), "int64"))
        for name, shape in dims.items():
            for axis, dim in enumerate(shape):
                if self.undefined(dim):
                    self._define_root(dim, tirx.Var(f"{name}_{axis}", "int64"))

    def tie(self, dims: Sequence[Any], sizes: Sequence[Size]) -> None:
        """Put other sizes in place of the symbols among an input's, before any is used."""
        for dim, size in zip(map(expression_of, dims), sizes, strict=True):
            if dim in self._sizes:
                self.define(dim, size)

    def text(self, formula: Any) -> str:
        """A formula with the user's names for its symbols."""
        printed = sympy.sstr(formula.xreplace(self._names))
        if formula.func in (sympy.Eq, sympy.Ne):
            return f"{self.text(formula.lhs)} {formula.rel_op} {self.text(formula.rhs)}"
        return str(printed)

    def legend(self, formula: Any) -> str:
        """A clause that says which axes the symbols of a formula are."""
        symbols = sorted(formula.free_symbols & self._axes.keys(), key=str)
        known = " and ".join(f"{self.text(each)} is {self._axes[each]}" for each in symbols)
        return known and f", where {known}"

    def undefined(self, formula: Any) -> list[Any]:
        symbols = getattr(expression_of(formula), "free_symbols", ())
        return [s for s in symbols if s not in self._sizes and s not in self._fixed]

    def define(self, symbol: Any, size: Size) -> None:
        self._sizes[symbol] = size

    def value(self, number: Any) -> Size:
        """A Python number, if fixed sizes decide it; else TVM's expression."""
        if not isinstance(formula := expression_of(number), sympy.Basic):
            return formula
        if formula not in self._sizes:
            built = as_size(self._built(formula.xreplace(self._fixed)))
            is_whole = getattr(formula, "is_integer", False)
            self._sizes[formula] = simplified(built) if is_whole else built
        return self._sizes[formula]

    def _built(self, formula: Any) -> Any:
        if formula in (sympy.true, sympy.false) and not formula.is_Number:
            return as_expr(bool(formula))
        if formula.is_Integer:
            return as_expr(int(formula))
        if formula.is_Number:
            return tirx.const(float(formula), "float64")
        if formula.is_Symbol:
            size = self._sizes[formula]
            return tirx.const(size, "float64") if isinstance(size, float) else as_expr(size)
        if isinstance(formula, sympy.Piecewise):
            *pairs, (result, _) = ([*map(self._built, pair.args)] for pair in formula.args)
            return functools.reduce(
                lambda rest, p: tirx.Select(p[1], p[0], rest), pairs[::-1], result
            )
        if (function := _FUNCTIONS.get(type(formula).__name__)) is None:
            raise UnsupportedError(
                f"it has the size {self.text(formula)}, which TVM cannot compute"
            )
        if formula not in self._parts:
            built = function(*map(self._built, formula.args))
            if not is_float(str(built.ty)) and _calls_a_function(built):
                number = self.by_kernel(built)
                built = number > 0 if str(built.ty) == "bool" else number
            self._parts[formula] = built
        return self._parts[formula]

    def _fixed_by(self, shapes: Shapes, dims: Mapping[str, Sequence[Any]]) -> dict[Any, Any]:
        given = symbol_sizes(shapes, list(dims), list(map(str, self._names.values())))
        for name in filter(shapes.__contains__, dims):
            declared = [int(n) if n.is_Integer else self.text(n) for n in dims[name]]
            bind_dimensions(name, declared, shapes[name], given)
        formulas = dict.fromkeys([*self._names, *(n for shape in dims.values() for n in shape)])
        fixed: dict[Any, Any] = {}
        for formula in (each for each in formulas if self.text(each) in given):
            size = given[self.text(formula)]
            rest = formula.xreplace(fixed) - size
            if line := _line(rest):
                symbol, slope, offset = line
                fixed[symbol] = sympy.Integer(max(-offset // slope, 0))
            if (rest := rest.xreplace(fixed)).is_number and rest != 0:
                raise RooflineError(
                    f"The size {self.text(formula)} cannot be {size} with these shapes. Give sizes "
                    "that fit the `dynamic_shapes` of the export."
                )
        return fixed

    def _define_root(self, dim: Any, size: Any) -> None:
        """Define the `d` of a size such as `2 * d + 1`, where no input has the size `d` itself."""
        if (line := _line(dim.xreplace(self._fixed))) is None:
            raise RooflineError(
                f"An input has the size {self.text(dim)}, whose terms no input's shape gives. "
                "Export the model with a `Dim` for that axis."
            )
        symbol, slope, offset = line
        self.define(symbol, simplified(larger(size - offset, 0) // slope))
        self.define(dim, size)
        fits = equal(self._sizes[symbol] * slope + offset, size)
        self.conditions.append((fits, f"{size.name} must have the form {self.text(dim)}"))


def _line(formula: Any) -> tuple[Any, int, int] | None:
    """The symbol, slope and offset of a formula such as `2 * d + 1`."""
    offset, term = formula.as_coeff_Add()
    slope, symbol = term.as_coeff_Mul()
    return (symbol, int(slope), int(offset)) if symbol.is_Symbol and slope.is_Integer else None
