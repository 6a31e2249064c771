"""The user's calls of one entry while they are recorded, and how they become its rows' samples."""

from ...core.rows import VM_LOOP, Amounts
from ...tvm_glue.callees import Callee
from ...tvm_glue.empty_calls import EmptyCall
from .backlog import Batch, SiteTotals, add_to
from .call_stats import CallStats, Sample
from .exported import found_build
from .kinds import ATTENTION
from .log_reader import LoggedCalls
from .nan_outputs import NanCheck
from .run import Entry, LoggedModule, Run
from .saved_arguments import PendingKept
from .sites import BatchTotals, SiteCalls
from .vm_loop import observed_loop

_SINGLE_RUNS = 2048
"""Later batches grow, so that a million runs give some 14,000 samples."""

COMPILED_VM_NOTE = (
    'A VM built with exec_mode="compiled" reports none of its calls. '
    'Build with exec_mode="bytecode", the default: the kernels are the same.'
)
NO_BYTECODE_NOTE = (
    "This TVM's VM is not laid out as we expect, so its calls have no layers, and its memory is "
    "not known."
)
CLOSED_CACHE_NOTE = (
    "A KV cache's kernels are not seen, so attention is one row with no counts. Make the VM and "
    "then the cache after `%load_ext tvm_roofline_widget`, or inside `record()`."
)
NO_TIR_NOTE = (
    "A library ran whose TIR was not saved, so its kernels have times but no counts. Build it "
    "after `%load_ext tvm_roofline_widget`, or inside `record()`. To profile it from a file, write "
    'that with `tvm_roofline_widget.export(executable, "model.so")`.'
)


class EntryCalls:
    def __init__(self, entry: Entry, source: LoggedModule, nans: NanCheck) -> None:
        self.entry, self.source, self.nans = entry, source, nans
        self.kept: PendingKept | None = None
        self.first = Batch(0, SiteTotals(), LoggedCalls())
        self._later_sites = SiteTotals()
        self._batches = [self.first]
        self._calls = 0

    def next_batch(self, callee: Callee) -> Batch:
        """The batch of a call that is not the first."""
        self._calls += 1
        batch = self._batches[-1]
        alone = callee.timer is not None and not self.source.is_vm
        if alone or batch.room <= 0:
            batch = Batch(1 if alone else 1 + self._calls // _SINGLE_RUNS, self._later_sites)
            self._batches.append(batch)
        batch.room -= 1
        return batch

    def settle(self, run: Run, empty: EmptyCall, *, native: bool) -> None:
        """Once the batches have their totals. `native` says which hook logged them."""
        entry, source, empty_ns = self.entry, self.source, empty.reading_ns
        loop_samples: dict[Batch, Sample] = {}
        called = {stats for batch in self._batches for stats in batch.totals}
        if source.is_vm and called and all(stats.on_cpu for stats in called):
            entry.loop = run.stats(source.builds, source, VM_LOOP, (), kind="vm")
            loop_samples = observed_loop(self._batches, empty, native=native)
        for batch in self._batches:
            rows: dict[CallStats, tuple[int, float]] = {}
            for stats, (calls, total_ns) in batch.totals.items():
                if batch.timed:  # by the device's own timer
                    calls, means_s = batch.timed
                    share = calls / len(means_s)
                    samples = [Sample(share, 1e6 * mean_s) for mean_s in means_s]
                else:
                    mean_us = (total_ns / calls - empty_ns * source.is_vm) / 1e3
                    # On a device a call returns at its launch, which says nothing of its time.
                    samples = [Sample(calls, mean_us)] if stats.on_cpu else []
                stats.calls += calls
                stats.observed += samples
                entry.calls[stats] += calls
                rows[stats] = calls, sum(s.calls * s.mean_us for s in samples)
                if batch is self.first:
                    entry.first.samples[stats] = samples
                    entry.first.calls += calls
            if entry.loop and (sample := loop_samples.get(batch)):
                runs = int(sample.calls)
                entry.loop.calls += runs
                entry.loop.observed.append(sample)
                entry.calls[entry.loop] += runs
                rows[entry.loop] = runs, runs * sample.mean_us
            amounts: dict[CallStats, Amounts] = {}
            for stats, variant, calls in batch.variants:
                calls = batch.timed[0] if batch.timed else calls
                variant.calls += calls
                amounts[stats] = variant.amounts(calls).plus(amounts.get(stats))
            if rows:
                runs = max(batch.runs, 1)
                entry.batches.append(BatchTotals(batch.order, runs, rows, amounts, batch.tokens))
            batch.totals, batch.variants = {}, []
        if source.is_vm:
            self._settle_sites(empty_ns)
        entry.first.in_order = self.first.in_order
        if entry.calls and not source.is_vm:
            entry.kernel = next(iter(entry.calls))
        kept = self.kept() if self.kept else None
        entry.kept, entry.not_kept = (None, kept) if isinstance(kept, str) else (kept, None)
        self._note_gaps(run)
        self.nans.warn(run, entry)

    def _settle_sites(self, empty_ns: float) -> None:
        code, sites = self.source.code, self.entry.sites
        for totals in self.first.sites, self._later_sites:
            sums: dict[tuple[CallStats, int], tuple[int, float]] = {}
            for (pattern, pc), (calls, total_ns) in totals.found.items():
                stats = pattern.stats
                size: int | None = 0 if stats.in_cache else sum(pattern.sizes)
                if pattern.elements is not None:
                    size = code.storage_bytes(pc, pattern.elements)
                if stats.kind == "alloc":
                    stats.add_allocated(calls, size)
                if (site := sites.get((stats, pc))) is None:
                    site = sites[stats, pc] = SiteCalls(code.site_of(pc, in_cache=stats.in_cache))
                site.calls += calls
                site.most_bytes = max(site.most_bytes, size or 0)
                if totals is self.first.sites:
                    site.first_bytes = site.most_bytes
                count, sum_ns = add_to(sums, (stats, pc), calls, total_ns)
                site.mean_us = (sum_ns / count - empty_ns) / 1e3
            for place, amounts in totals.amounts.items():
                sites[place].amounts = amounts.plus(sites[place].amounts)

    def _note_gaps(self, run: Run) -> None:
        def in_library(name: str) -> bool:
            return any(library.implements_function(name) for library in self.source.libraries)

        calls = self.entry.calls
        if not calls and in_library(f"__vmtir__{self.entry.name}"):
            run.note(COMPILED_VM_NOTE)
        if self.source.is_vm and self.source.code.bytecode is None:
            run.note(NO_BYTECODE_NOTE)
        externs = [stats for stats in calls if stats.kind == "extern"]
        bare = [t for t in externs if not self.source.is_vm or t.in_cache or in_library(t.function)]
        if bare:
            found = (found_build(library, bare[0].function) for library in self.source.libraries)
            reasons = (build.why_no_tir for build in self.source.builds or found if build)
            run.note(next(filter(None, reasons), NO_TIR_NOTE))
        if any(t.function in ATTENTION for t in externs) and not any(t.in_cache for t in calls):
            run.note(CLOSED_CACHE_NOTE)
