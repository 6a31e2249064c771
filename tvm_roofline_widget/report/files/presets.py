"""Accelerators by their data sheets, and the lookup of a preset or a machine file."""

import json
import os
import re
from dataclasses import replace
from importlib import resources

from ...core.errors import RooflineError
from ...core.roofs import Roofs
from ...core.schema import Unreadable
from ...core.words import did_you_mean
from ...core.writing import StrPath
from .machine_file import machine_from_short_dict, read_machine

_SHEETS = json.loads((resources.files(__package__) / "presets.json").read_bytes())
"""Short machine files with dense peaks. docs/roofs.md credits their sources."""
_ALIASES = {"h200-sxm": "h200", "b200-sxm": "b200"}

_GIVEN = {key: machine_from_short_dict(sheet, key) for key, sheet in _SHEETS.items()}
PRESETS = {
    key: replace(roofs, name=f"{roofs.name} (data sheet)", source="data sheet", kind="gpu")
    for key, roofs in _GIVEN.items()
}


def preset_or_file(machine: StrPath) -> Roofs:
    presets = f"The presets are {', '.join(PRESETS)}"
    if not isinstance(machine, str | os.PathLike):
        raise RooflineError(
            f"A machine is a Machine, a preset's name or a file, not a {type(machine).__name__}. "
            f"{presets}."
        )
    given = os.fspath(machine)
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    if isinstance(machine, str) and (preset := PRESETS.get(_ALIASES.get(name, name))):
        return preset
    try:
        return read_machine(given)
    except Unreadable as error:
        raise RooflineError(f"Cannot use the machine file {given!r}: {error}") from None
    except (OSError, ValueError, RuntimeError) as error:  # the last two: no path at all
        if name and isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            cause = f"Cannot read the machine file {given[:200]!r}: {error.strerror or error}. "
        else:
            cause = f"{given[:200]!r} is neither a preset nor a file. {did_you_mean(name, PRESETS)}"
        raise RooflineError(f"{cause}{presets}; Machine.save writes a file.") from None
