"""Reads LLVM's assembly of a kernel: its instructions, and the line of the script of each."""

import re
from collections.abc import Iterator, Sequence

from ...core.inspection import AssemblyLine, basic_blocks
from .instructions import classify

_SECTION = re.compile(r"\t\.(text|data|bss|section\b.*)")
_LABEL = re.compile(r"(?!\.?L(tmp|func_|CPI|JTI))\S+:")
_INSTRUCTION = re.compile(r"\t[a-z{]")
_LINE = re.compile(r"\t\.loc\t\d+ (\d+)")


class Assembly:
    """The code of a library that holds one kernel, less the routines that TVM adds to each."""

    def __init__(self, code: str, text: str) -> None:
        """`code` is the LLVM IR that `text` was made from."""
        self.code, self.text = code, text.split("\n")
        self.triple: str = re.findall(r'^target triple = "(.*)"', code, re.M)[0]
        self.places: list[int] = []
        """Where each instruction stands in `text`."""
        listing, line = [], None
        for at, entry in self._in_code_section():
            if found := _LINE.match(entry):
                line = int(found[1]) or None
            elif _INSTRUCTION.match(entry):
                words = " ".join(entry.split())
                listing.append(AssemblyLine(words, line, *classify(words, self.triple)))
                self.places.append(at)
            elif _LABEL.match(entry):
                listing.append(AssemblyLine(entry))
                line = line if "LBB" in entry else None
        self.listing = list(_with_all_lines(listing))
        """Its labels and instructions. Those that serve no statement have no line."""

    def _in_code_section(self) -> Iterator[tuple[int, str]]:
        section, entries = "", []
        for at, entry in enumerate(self.text):
            section = found[1] if (found := _SECTION.fullmatch(entry)) else section
            entries.append((section, at, entry))
        own = next(section for section, _, entry in entries if _INSTRUCTION.match(entry))
        return ((at, entry) for section, at, entry in entries if section == own)


def _with_all_lines(listing: Sequence[AssemblyLine]) -> Iterator[AssemblyLine]:
    """LLVM gives no line to what it has merged or moved. That goes to its neighbour's."""
    blocks, line = basic_blocks(listing), None
    last = max((at for at, block in enumerate(blocks) if any(x.line for x in block)), default=0)
    for at, block in enumerate(blocks):
        # What ends a function that checks arguments is the code that refuses them.
        goes_on = "LBB" in block[0].text and at < last
        line = next((each.line for each in block if each.line), line if goes_on else None)
        for each in block:
            line = each.line or line
            yield each._replace(line=line)
