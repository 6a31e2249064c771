"""The roofs that users hold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..core.errors import RooflineError
from ..core.roofs import Roofs
from ..core.writing import StrPath
from ..report.files.machine_file import save_machine
from ..report.files.presets import preset_or_file
from ..view.text import machine_text


@dataclass(frozen=True)
class Machine:
    """A device's compute and memory roofs, at one thread count."""

    name: str
    threads: int | None
    _limits: Roofs

    def peak_gflop_per_s(self, dtype: str = "float32") -> float:
        """The compute roof for `dtype`, in 10⁹ operations a second."""
        name = getattr(dtype, "__name__", str(dtype))  # NumPy's types work too
        roofs = {roof.name: roof for roof in self._limits.compute if not roof.ceiling}
        roof = self._limits.compute_roof(name) or roofs.get(name)
        if roof is None:
            raise self._lacks(f"compute roof for {name!r}", roofs)
        return roof.gflop_per_s

    def peak_gbyte_per_s(self, level: str = "DRAM") -> float:
        """The read roof of `level`, in 10⁹ bytes a second."""
        roof = self._limits.memory_roof(str(level).upper(), "read")
        if roof is None:
            levels = [roof.level for roof in self._limits.memory if roof.access == "read"]
            raise self._lacks(f"read roof for {level!r}", levels)
        return roof.gbyte_per_s

    def save(self, file: StrPath) -> None:
        """Write the roofs to a JSON file that `machine=` and `--machine` accept."""
        save_machine(roofs_of(self), file)

    def __repr__(self) -> str:
        return machine_text(roofs_of(self))

    def _lacks(self, what: str, known: Iterable[str]) -> RooflineError:
        names = ", ".join(known)
        advice = f"Ask for one of: {names}." if names else "Use measure_machine() or a preset."
        return RooflineError(f"{self.name} has no {what}. {advice}")


def machine_of(roofs: Roofs) -> Machine:
    return Machine(roofs.name, roofs.threads, roofs)


def roofs_of(machine: Machine | Roofs | StrPath) -> Roofs:
    """What `machine=` stands for: a Machine, a preset's name, or a machine file."""
    if isinstance(machine, Machine):
        return replace(machine._limits, name=machine.name, threads=machine.threads)
    return machine if isinstance(machine, Roofs) else preset_or_file(machine)
