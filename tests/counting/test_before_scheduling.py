"""A schedule's padding is not useful work, by every route on which we see the kernel before it."""

import pickle
from dataclasses import replace

import pytest
import tvm
from tvm import relax
from tvm.s_tir import Schedule, dlight, meta_schedule

import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels, matmul, module_of, ones, vm_of
from tvm_roofline_widget.counting.signature import bind_arguments
from tvm_roofline_widget.measure.capture.build import Build
from tvm_roofline_widget.tvm_glue import unscheduled

LLVM = tvm.target.Target("llvm")
ONCE = {"machine": MACHINE, "budget": 0}
USEFUL, PADDED = 2 * 5 * 6 * 7, 2 * 8 * 8 * 8


def padded(func):
    sch = Schedule(func)
    sch.pad_einsum(sch.get_child_blocks(sch.get_sblock("root"))[0], [8, 8, 8])
    return sch


def model():
    return module_of(relax.op.matmul, x=(5, 7), w=(7, 6))


def operations(report):
    (row,) = kernels(report).itertuples()
    return row.useful_ops, row.flops


def database_for(func):
    """It holds a copy of the function, as one read from a file does."""
    copy = tvm.s_tir.renew_defs(func).with_attr("global_symbol", "main")
    module = tvm.IRModule({"main": copy.with_attr("tirx.noalias", True)})
    database = meta_schedule.database.MemoryDatabase()
    workload = database.commit_workload(module)
    record = meta_schedule.database.TuningRecord(padded(module).trace, workload, [1.0], LLVM, [])
    database.commit_tuning_record(record)
    return database


def test_a_schedule_that_was_made_while_we_watched():
    with rl.record(**ONCE) as recording:
        sch = padded(matmul(5, 6, 7))
        again = Schedule(sch.copy().mod)
        again.fuse(*again.get_loops("C")[:2])
        tvm.compile(again.mod, LLVM)(ones(5, 7), ones(7, 6), ones(5, 6))
    assert operations(recording.report) == (USEFUL, PADDED)
    assert operations(rl.profile(sch, **ONCE)) == (USEFUL, PADDED)
    assert operations(rl.estimate(sch, MACHINE, target=LLVM)) == (USEFUL, PADDED)
    assert rl.count(sch.mod["main"]).useful_ops == USEFUL


@pytest.mark.latest_only
def test_a_new_version_of_a_kernel():
    kernel = rl.profile(matmul(5, 6, 7), **ONCE).kernel("main")
    (row,) = kernel.profile(padded(matmul(5, 6, 7)), budget=0.01)._data.after.rows
    assert (row.useful_ops, row.flops) == (USEFUL, PADDED)


def test_dlight_in_an_estimate():
    """It pads 9 x 20 x 70 to its tiles, which would make the kernel compute-bound."""
    module = module_of(relax.op.matmul, x=(9, 70), w=(70, 20))
    (row,) = kernels(rl.estimate(module, "h100-sxm")).itertuples()
    assert (row.useful_ops, row.bound) == (2 * 9 * 20 * 70, "memory")
    assert row.flops > 10 * row.useful_ops


def test_dlight_in_the_users_own_code():
    with rl.record(**ONCE), tvm.target.Target("nvidia/nvidia-t4"):
        rule = dlight.ApplyDefaultSchedule(dlight.gpu.Matmul())
        module = rule(tvm.IRModule({"main": matmul(9, 20, 70)}))
    work = rl.count(module["main"])
    assert work.flops > 10 * work.useful_ops == 10 * 2 * 9 * 20 * 70


@pytest.mark.parametrize("route", ["profile", "record"])
def test_a_tuning_database_inside_a_pipeline(route):
    legalise = relax.transform.LegalizeOps()
    with database_for(legalise(model())["matmul"]), LLVM:
        passes = tvm.transform.Sequential([legalise, relax.transform.MetaScheduleApplyDatabase()])
        if route == "profile":
            report = rl.profile(model(), pipeline=passes, **ONCE)
        else:
            with rl.record(**ONCE) as recording:
                vm_of(passes(model()))["main"](ones(5, 7), ones(7, 6))
            report = recording.report
    assert operations(report) == (USEFUL, PADDED)


def test_a_schedule_out_of_a_tuning_database():
    func = matmul(5, 6, 7)
    database = database_for(func)
    with rl.record(**ONCE):
        sch = meta_schedule.tir_integration.compile_tir(database, func, LLVM)
    assert rl.count(sch.mod["main"]).useful_ops == USEFUL


def test_the_earlier_form_follows_each_shape_and_reaches_a_child_process():
    with unscheduled.SEE_SCHEDULING.held():
        func = padded(matmul(tvm.tirx.Var("n", "int64"), 6, 7)).mod["main"]
    build = pickle.loads(pickle.dumps(replace(Build.of({"main": func}, LLVM))))
    for n in (1, 9):
        work = build.count("main", bind_arguments(func, {"n": n})).work
        assert (work.useful_ops, work.flops) == (2 * n * 6 * 7, 2 * (n + 7) * 8 * 8)


def test_a_schedule_that_changes_an_arguments_layout_is_still_counted():
    with unscheduled.SEE_SCHEDULING.held():
        sch = Schedule(matmul(5, 6, 7))
        sch.transform_layout("C", ("read", 1), lambda k, j: (j, k))
    assert operations(rl.profile(sch, **ONCE)) == (USEFUL, USEFUL)


def test_only_so_many_are_remembered(monkeypatch):
    monkeypatch.setattr(unscheduled, "_MOST_REMEMBERED", 2)
    with unscheduled.SEE_SCHEDULING.held():
        funcs = [padded(matmul(5, 6, 7)).mod["main"] for _ in range(3)]
    assert [len(unscheduled.earlier_forms(func)) for func in funcs] == [0, 1, 1]


def test_tvm_is_restored():
    owners = (Schedule, tvm.transform.Pass, meta_schedule.Database)
    before = [dict(vars(owner)) for owner in owners]
    with rl.record(**ONCE), tvm.transform.PassContext() as context:
        relax.transform.LegalizeOps()(model())
        assert not context.instruments
    assert [dict(vars(owner)) for owner in owners] == before
