"""A TVM that is too old is refused. A newer one, or one built from source, gets a warning."""

import sys
import warnings
from pathlib import Path

import pytest
import tvm
import tvm_ffi

import tvm_roofline_widget as rl
from tests.models import MACHINE, QUICK, kernels, matmul
from tvm_roofline_widget.tvm_glue import versions

pytestmark = pytest.mark.latest_only
DISTRIBUTIONS = {tvm: "apache_tvm", tvm_ffi: "apache_tvm_ffi"}


@pytest.fixture(autouse=True)
def unjudged():
    versions.require_tvm.cache_clear()
    versions.untested_note.cache_clear()
    yield
    versions.require_tvm.cache_clear()
    versions.untested_note.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package's metadata first on the path, as pip would have written it."""

    def write(package, version, *, is_imported=True, direct_url=False):
        info = tmp_path / f"{DISTRIBUTIONS[package]}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {DISTRIBUTIONS[package]}\nVersion: {version}\n")
        if direct_url:
            (info / "direct_url.json").write_text('{"url": "file:///src/tvm", "dir_info": {}}')
        if is_imported:
            (tmp_path / package.__name__).symlink_to(Path(package.__file__).parent)
            monkeypatch.setattr(package, "__version__", version)
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_the_tested_releases_get_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        versions.require_tvm()
    assert not any("not tested" in text for text in rl.estimate(matmul(4, 4, 4), MACHINE).warnings)


@pytest.mark.parametrize(
    ("package", "version", "cause"),
    [
        (tvm, "0.25.0.post1", "TVM 0.25.0.post1 is not supported"),
        (tvm_ffi, "0.1.12", "apache-tvm-ffi 0.1.12 is too old"),
    ],
)
def test_an_older_release_is_refused(install, package, version, cause):
    install(package, version)
    with pytest.raises(rl.RooflineError, match=f"{cause}.*pip install"):
        rl.profile(None)
    with pytest.raises(rl.RooflineError, match=cause):
        rl.load_ipython_extension(None)


@pytest.mark.parametrize(
    ("package", "version", "how", "says"),
    [
        (tvm, "0.28.0", {}, "TVM 0.28.0 is newer than 0.27"),
        (tvm, "0.28.dev41+g1a2b3c", {}, "TVM 0.28.dev41+g1a2b3c was built from source"),
        (tvm, "0.1.dev1", {}, "built from source"),  # a clone without tags
        (tvm, "0.27.0", {"direct_url": True}, "TVM 0.27.0 was built from source"),
        (tvm, "0.25.0", {"is_imported": False}, "built from source"),  # and first on the path
        (tvm_ffi, "0.2.0", {}, "apache-tvm-ffi 0.2.0 is newer than 0.1.16"),
    ],
)
def test_an_untested_one_works_and_is_named(install, package, version, how, says):
    install(package, version, **how)
    with pytest.warns(UserWarning, match="not tested") as caught:
        reports = rl.profile(matmul(4, 5, 6), **QUICK), rl.estimate(matmul(4, 5, 6), MACHINE)
    assert sum(says in str(warning.message) for warning in caught) == 1
    for report in reports:
        assert kernels(report).flops.tolist() == [2 * 4 * 5 * 6]
        assert any(says in text for text in report.warnings)


@pytest.mark.parametrize("missing", ["tvm.s_tir", "tvm.s_tir.meta_schedule"])
def test_what_an_untested_one_lacks_is_named(install, monkeypatch, missing):
    install(tvm, "0.30.0")
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "tvm_roofline_widget.tvm_glue.unscheduled", raising=False)
    with warnings.catch_warnings(), pytest.raises(rl.RooflineError) as refusal:
        warnings.simplefilter("ignore")
        rl._tvm_module("tvm_glue.unscheduled")
    assert "TVM 0.30.0 lacks something that we use" in str(refusal.value)
    assert missing in str(refusal.value)
