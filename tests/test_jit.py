"""Compiled code is never stale, and runs without a cache or a compiler."""

import errno
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core import caching

from uavsim import jit
from uavsim.jit import cache, pipeline

SOURCES = {
    "jit_constants": """
import enum, typing
import numpy as np
IMPORTED = 1
ATTRIBUTE = 10
TABLE = np.array([100, 0])
class Code(enum.Enum):
    FIRST = 1000
class Pair(typing.NamedTuple):
    left: int; right: int
""",
    "jit_callee": """
import jit_constants
from jit_constants import IMPORTED, TABLE, Code
from uavsim.jit import compiled
@compiled.inline
def sum_constants():
    return IMPORTED + jit_constants.ATTRIBUTE + TABLE[0:][0] + Code.FIRST.value + 10000
""",
    "jit_caller": """
from jit_callee import sum_constants
from uavsim.jit import compiled
@compiled.compile_function
def add_left(pair):
    return add_constants(pair.left)
@compiled.inline
def add_constants(value):
    return value + sum_constants()
""",
}


@pytest.fixture
def call_compiled(tmp_path, monkeypatch):
    """Return a function that imports SOURCES with one edit, and returns `add_left`'s result and cache hit count."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_and_call(old_text="", new_text=""):
        for name, source in SOURCES.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old_text, new_text))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        add_left = importlib.import_module("jit_caller").add_left
        return add_left(sys.modules["jit_constants"].Pair(0, 5)), add_left.stats.cache_hits.total()

    yield import_and_call
    for name in SOURCES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("IMPORTED = 1", "IMPORTED = 2", 11112),
        ("ATTRIBUTE = 10", "ATTRIBUTE = 20", 11121),
        ("[100, 0]", "[200, 0]", 11211),
        ("[0:]", "[1:]", 11011),
        ("FIRST = 1000", "FIRST = 2000", 12111),
        ("+ 10000", "- 10000", -8889),
        ("left: int; right: int", "right: int; left: int", 11116),
    ],
)
def test_change_in_another_module_invalidates_cache(call_compiled, old_text, new_text, expected):
    assert call_compiled() == (11111, 0)
    assert call_compiled(old_text, new_text) == (expected, 0)


def test_cache_is_reused_after_change_to_unused_constant(call_compiled):
    call_compiled()
    assert call_compiled("IMPORTED = 1", "IMPORTED = 1; UNUSED = 2") == (11111, 1)


def test_only_a_compilation_is_announced(call_compiled, caplog, capsys):
    for expected_count in (1, 0):
        caplog.clear()
        pipeline._announce_compilation.cache_clear()
        call_compiled()
        assert caplog.text.count("Compiling") == expected_count
    assert not capsys.readouterr().out


SHARING_SOURCE = """
import typing
import numpy as np
from uavsim.jit import compiled, pass_by_reference
@pass_by_reference
class State(typing.NamedTuple):
    values: np.ndarray
    factor: float
@compiled.entry_point
def scale_last(state, row: int):
    state.values[row, -1] *= state.factor
@compiled.compile_function
def scale_twice(state):
    scale_last(state, 0)
    scale_last(state, -2)
@compiled.compile_function
def sum_scaled(state):
    scale_twice(state)
    return state.values.sum()
"""


def test_cached_caller_loads_or_recompiles_its_shared_callee(tmp_path):
    (tmp_path / "sharing.py").write_text(SHARING_SOURCE)

    def run_script(statement):
        script = f"from sharing import *; state = State(np.ones((2, 3)), 3.0); {statement}"
        environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
        options = {"cwd": tmp_path, "env": os.environ | environment, "capture_output": True, "text": True}
        process = subprocess.run([sys.executable, "-c", script], check=True, **options)
        return process.stdout.strip(), process.stderr.count("Compiling")

    assert run_script("scale_twice(state)") == ("", 1)
    assert run_script("print(sum_scaled(state))") == ("14.0", 1)
    assert run_script("print(sum_scaled(state))") == ("14.0", 0)
    for path in tmp_path.rglob("*scale_last*"):
        path.unlink()
    assert run_script("print(sum_scaled(state))") == ("14.0", 1)


@jit.pass_by_reference
class Tables(NamedTuple):
    records: np.ndarray
    values: np.ndarray


@jit.compiled.entry_point
def rotate_items(tables, index: int):
    tables.records[index] = tables.records[-1]
    tables.values[index, 0] = tables.values[-1, index]


@pytest.mark.parametrize("index", [0, 1, -2])
def test_element_access_equals_numpy_and_rejects_another_item_size(index):
    records = np.array([(1, 2.0), (3, 4.0), (5, 6.0)], [("count", "i1"), ("time_s", "f8")])
    tables = Tables(records, np.arange(36.0).reshape(6, 6)[::2, ::2])
    expected = Tables(*map(np.copy, tables))
    rotate_items.__wrapped__(expected, index)
    rotate_items(tables, index)
    assert all(map(np.array_equal, tables, expected, strict=True))
    with pytest.raises(TypeError, match="has changed its type"):
        rotate_items(tables._replace(values=tables.values.astype(np.float32)), index)


def test_other_numba_code_links_builtins_that_were_compiled_for_uavsim():
    def sort_values(values):
        return np.sort(values)[max(0, len(values) - 2)]

    assert jit.compiled.compile_function(sort_values)(np.array([3.0, 1.0, 2.0])) == 2.0
    other_function = numba.njit(error_model="numpy", no_cfunc_wrapper=True)(sort_values)
    assert other_function(np.array([3.0, 5.0, 2.0])) == 3.0


def raise_os_error(*_):
    raise OSError(errno.EROFS, "Read-only file system")


def test_compiles_without_writable_cache_directory(call_compiled, monkeypatch, caplog):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_os_error)
    cache._warn_uncached.cache_clear()
    assert call_compiled() == call_compiled() == (11111, 0)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


def test_compiles_when_cache_cannot_be_saved(call_compiled, monkeypatch):
    monkeypatch.setattr(caching.IndexDataCacheFile, "save", raise_os_error)
    assert call_compiled() == (11111, 0)


@pytest.mark.parametrize("solver", ["greedy", "queue_aware"])
def test_interpreted_run_equals_compiled_run(tmp_path, solver):
    for flag in "01":
        command = [Path(sys.executable).with_name("uavsim"), "run", "fire_15uav", "--solver", solver, "--no-plots"]
        command += ["--set", "duration=1 s", "--set", "requests.0.count=3", "--set", "requests.1.count=1"]
        command += ["--out", tmp_path / flag]
        subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": flag}, check=True, capture_output=True)
    compiled_text, interpreted_text = ((tmp_path / flag / "requests.csv").read_text() for flag in "01")
    assert "completed" in compiled_text
    assert interpreted_text == compiled_text
