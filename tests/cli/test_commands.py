import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensoralg as ta
from tensoralg.cli import machine
from tensoralg.cli.bench import command, results, workloads
from tensoralg.cli.bench.results import Result, Run, Timing
from tensoralg.cli.expression import read_shapes
from tensoralg.cli.main import main


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(text):
    return [line.split() for line in text.splitlines()]


def save_run(path, times):
    """`times` maps a workload to the seconds of tensoralg and of two peers."""
    run = Run("einsum", "cpu", "a machine", "today", {}, {})
    for name, seconds in times.items():
        timings = {who: Timing("ok", s, s) for who, s in zip(("tensoralg", "a", "b"), seconds)}
        run.results.append(Result(name, "mine", "i->", [[4]], "float64", "", 4e9, 2e9, timings))
    results.write_json(run, path)
    return str(path)


@pytest.mark.parametrize(
    "typed",
    [
        "64x32 32",
        "64,32 32",
        "64X32 32,",
        "64 x 32 32",
        "64×32; 32",
        "64*32, 32",
        "(64, 32) (32,)",
        "(64, 32), (32,)",
        "[[64, 32], [32]]",
        "i=64 j=32",
        "j = 32, i = 64",
        "i=6_4,j=32",
    ],
)
def test_shapes_are_read_as_typed(typed):
    assert read_shapes("ij,j->i", typed.split()) == ((64, 32), (32,))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("explain ij,jk 2x3 4x5", "label 'j' has size 3 in operand 0 but size 4 in operand 1"),
        ("explain ij,jk 2x3", "2 operands but 1 shapes"),
        ("explain ij 2x3x4", "operand 0 has labels 'ij' but shape (2, 3, 4)"),
        ("explain ij 2.5x3", "cannot read '2.5x3'"),
        ("explain ij i=1,000 j=2", "cannot read '000'"),
        ("bench --device cpu --jobs --after-blas", "a suite that times warm calls"),
        ("explain ij i=2", "no size is given for label 'j'"),
        ("explain ij i=2 j=2 k=2", "no label 'k'"),
        ("explain ij i=2 j=2 i=3", "two sizes"),
        ("explain ij->k 2x3", "'k'"),
        ("explain ij->ii 2x3", "'i'"),
        ("explain ij- 2x3", "in quotes"),
        ("explain ij 2x3 --dtype text", "not a numeric dtype"),
        ("explain ij 2x3 --option speed=9", "unknown keyword 'speed'"),
        ("explain ij 2x3 --option client=x", "a Dask client"),
        ("explain ij 2x3 --plot tree.doc", "must end in"),
        ("explain ij 99999999999x99999999999", "2**63"),
        ("bench --device cpu ij 9999999x9999999", "GiB"),
        ("bench --family chem", "the families are pairwise, chemistry"),
        ("bench --name nothing", "no workload matches"),
        ("bench --peers nmupy", "choose from"),
        ("bench --timeout 0", "seconds"),
        ("bench --json no/such/run.json", "folder is missing"),
        ("bench --json a --csv a", "named twice"),
        ("bench --workloads absent.json", "absent.json: No such file"),
        ("bench i absent.npy", "absent.npy: No such file"),
        ("bench --traces i 4", "takes no expression"),
    ],
)
def test_bad_input_gets_one_line(line, message, capsys):
    assert main(line.split()) == 2
    output, error = capsys.readouterr()
    assert message in error and error.count("\n") == 1 and not output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "extents",
    [
        {"shapes": [[4, 5], [5]]},
        {"shapes": ["4x5", "5"]},
        {"sizes": {"é": 4.0, "j": 5}},
        {"sizes": {"cpu": {"é": 4, "j": 5}, "gpu": {"é": 9, "j": 9}}},
    ],
)
def test_workload_files_in_each_form(extents, encoding, tmp_path):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps([{"subscripts": "éj, j", **extents}], ensure_ascii=False), encoding)
    (case,) = workloads.read_workloads(path, "cpu")
    assert (case.subscripts, case.shapes, case.dtype) == ("éj,j", ((4, 5), (5,)), "float64")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"subscripts": "i",]', "line 1"),
        ("[]", "no workloads"),
        ('{"subscripts": "i", "shapes": [[2]], "name": "\\u001b[31m"}', "control character"),
        ('[{"subscripts": "i", "sizes": {"i": 2.5}}]', "workload 1: a size must be a whole"),
        ('[{"subscripts": "i", "shapes": [[2]], "dtyp": "int8"}]', "unknown field 'dtyp'"),
        ('[{"subscripts": "i"}]', "either 'sizes' or 'shapes'"),
    ],
)
def test_bad_workload_files_name_the_cause(content, message, tmp_path, capsys):
    (tmp_path / "mine.json").write_text(content)
    assert main(["bench", "--workloads", "mine.json"]) == 2
    assert message in capsys.readouterr().err


def test_inputs_are_neither_overwritten_nor_unpickled(tmp_path, capsys):
    content = '{"subscripts": "i", "shapes": [[2]]}'
    (tmp_path / "mine.json").write_text(content)
    assert main(["bench", "--workloads", "mine.json", "--json", "./mine.json"]) == 2
    assert (tmp_path / "mine.json").read_text() == content
    np.save("objects.npy", np.array([{}]))
    assert main(["bench", "i", "objects.npy"]) == 2
    assert "not a numeric .npy array" in capsys.readouterr().err


def test_bench_on_npy_operands_from_start_to_end(tmp_path):
    np.save("a.npy", np.arange(12, dtype="float32").reshape(3, 4).T)
    np.save("b.npy", np.arange(3))
    line = "bench ij,j a.npy --device cpu b.npy --peers numpy --json run.json --csv run.csv"
    command = [sys.executable, "-m", "tensoralg", *line.split(), "--option", "threads=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "on 1 of 1 workloads" in done.stdout and "\x1b" not in done.stdout + done.stderr
    run = results.read_run(tmp_path / "run.json")
    (result,) = run.results
    assert (run.options, result.shapes, result.flops) == ({"threads": 1}, [[4, 3], [3]], 24)
    table = list(csv.DictReader((tmp_path / "run.csv").read_text().splitlines()))
    assert [(r["contender"], r["status"]) for r in table] == [("tensoralg", "ok"), ("numpy", "ok")]
    assert float(table[1]["tensoralg_speed_up"]) == result.speed_up("numpy")


@pytest.mark.parametrize(
    ("name", "best_peer"),
    [("0.1.0/h200", "1.86"), ("0.1.0/epyc", "2.16"), ("h200", "1.82"), ("epyc", "1.98")],
)
def test_published_runs_open_whole(name, best_peer, capsys):
    path = Path(__file__).parents[2] / "benchmarks" / "results" / f"{name}.json"
    assert main(["report", str(path)]) == 0
    printed = capsys.readouterr().out
    assert best_peer in printed
    assert all(result["name"] in printed for result in json.loads(path.read_text())["results"])


def test_report_takes_the_best_peer_anew_and_keeps_names_as_text(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    times = {"=1+1": (1, 2, 16), "[/bold]$\\x$": (2, 64, 16)}
    path = save_run(tmp_path / "run.json", times)
    assert main(["report", path, "--csv", "run.csv", "--plot", "run.svg"]) == 0
    output = capsys.readouterr().out
    assert ["mine", "(2)", "8.00", "11.3", "4.00"] in rows_of(output)
    assert "[/bold]$\\x$" in output
    assert (tmp_path / "run.csv").read_text().splitlines()[1].startswith("'=1+1,")
    assert "geometric mean 4.00" in (tmp_path / "run.svg").read_text()


def test_report_shows_dtypes_and_sets_apart_those_without_blas(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    run = Run("einsum", "cpu", "a machine", "today", {}, {})
    cases = [("x", "float64", 2), ("y", "complex64", 8), ("x", "float16", 64), ("y", "int32", 256)]
    for family, dtype, gain in cases:
        timings = {"tensoralg": Timing("ok", 1, 1), "peer": Timing("ok", gain, gain)}
        run.results.append(Result(f"in_{dtype}", family, "i->", [[4]], dtype, "", 4, 2, timings))
    results.write_json(run, tmp_path / "run.json")
    assert main(["report", "run.json", "--plot", "run.svg"]) == 0
    rows = rows_of(capsys.readouterr().out)
    apart = rows.index(["float16,", "integer"])
    listed = [row[:2] for row in rows[apart + 2 : apart + 4]]
    assert listed == [["in_float16", "float16"], ["in_int32", "int32"]]
    assert ["x", "(1)", "2.00", "2.00"] in rows and ["all", "(2)", "4.00", "4.00"] in rows
    assert ["float16,", "integer", "(2)", "128", "128"] in rows
    assert ["all", "dtypes", "(4)", "22.6", "22.6"] in rows
    picture = (tmp_path / "run.svg").read_text()
    assert "geometric mean 4.00" in picture and "float16, integer (2)" in picture
    assert "in_float64" not in picture and "Roofline" not in picture
    assert main(["report", "run.json", "--plot", "run.svg", "-v"]) == 0
    assert "Roofline" in (tmp_path / "run.svg").read_text()


@pytest.mark.parametrize(
    ("line", "count", "families"),
    [("", 16, 8), ("--full", 105, 8), ("--family ml", 14, 1), ("--name hptt", 5, 1)],
)
def test_bench_runs_a_sample_unless_workloads_are_chosen(
    line, count, families, monkeypatch, capsys
):
    measured = []
    monkeypatch.setattr(command, "_measure", lambda run, cases, *rest: measured.extend(cases))
    assert main(["bench", "--device", "cpu", *line.split()]) == 0
    assert (len(measured), len({case.family for case in measured})) == (count, families)
    assert ("--full" in capsys.readouterr().out) == (line == "")


def test_list_names_every_workload(capsys):
    assert main(["bench", "--device", "cpu", "--list"]) == 0
    assert len(rows_of(capsys.readouterr().out)[3:]) == 105


def test_compare_uses_the_shared_workloads(tmp_path, capsys):
    before = save_run(tmp_path / "before.json", {"x": [2], "y": [8], "old": [1]})
    after = save_run(tmp_path / "after.json", {"x": [1], "y": [1], "new": [1]})
    assert main(["compare", before, after]) == 0
    assert ["mine", "4.00", "4.00"] in rows_of(capsys.readouterr().out)
    assert main(["compare", before, save_run(tmp_path / "other.json", {"z": [1]})]) == 2
    assert main(["compare", before, str(workloads.DATA / "traces.json")]) == 2
    assert "not written by" in capsys.readouterr().err


def test_explain_plans_files_as_they_lie(tmp_path, capsys):
    arrays = np.ones((70, 80, 90), "float32", order="F"), np.ones((90, 60))
    files = [str(tmp_path / f"{name}.npy") for name in "ab"]
    for file, array in zip(files, arrays):
        np.save(file, array)
    assert main(["explain", "ijk,kl->ijl", *files]) == 0
    assert capsys.readouterr().out == f"{ta.plan('ijk,kl->ijl', *arrays)}\n"


def test_explain_prints_and_draws_the_tree(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    line = "explain ij,jk,k->i i=500 j=400 k=300 --tree --plot tree.png"
    assert main(line.split()) == 0
    output = capsys.readouterr().out
    assert output.startswith("ij,jk,k->i") and "partial  j  400" in output
    assert "operand 1  jk  400x300" in output
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")


def test_explain_plans_a_shipped_workload_for_a_gpu(capsys):
    assert main(["explain", "tccg_ab_ac_cb", "--device", "cuda"]) == 0
    assert "5136" in capsys.readouterr().out


def test_missing_cupy_comes_with_its_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    assert "pip install 'tensoralg[cuda13]'" in output and "Cache folder" in output
    assert ["numpy", np.__version__] in rows_of(output) and machine.processor() in output
    assert main(["bench", "--device", "cuda"]) == 2
    assert "pip install" in capsys.readouterr().err


def test_versions_are_those_of_the_packages_that_get_imported(tmp_path, monkeypatch):
    (tmp_path / "numpy-0.1.dist-info").mkdir()
    (tmp_path / "numpy-0.1.dist-info" / "METADATA").write_text("Name: NumPy\nVersion: 0.1\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    versions = machine.versions()
    assert versions["numpy"] == np.__version__ and "0.1" not in versions.values()


def test_a_closed_pipe_ends_quietly(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tensoralg", "explain", "ij,jk", "2x3", "3x4"]
    with open(writer, "wb") as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "")


def test_an_empty_expression_is_not_taken_for_none(capsys):
    assert main(["bench", "", "()", "--list"]) == 0
    assert rows_of(capsys.readouterr().out)[3:] == [["custom", "float64"]]


@pytest.mark.parametrize(
    ("field", "value"), [("options", 3), ("absent", []), ("shapes", None), ("timings", {})]
)
def test_a_damaged_run_names_the_field(field, value, tmp_path, capsys):
    path = Path(save_run(tmp_path / "run.json", {"x": [1]}))
    content = json.loads(path.read_text())
    (content if field in content else content["results"][0])[field] = value
    path.write_text(json.dumps(content))
    assert main(["report", str(path)]) == 2
    assert f"missing or wrong field '{field}'" in capsys.readouterr().err


def test_a_run_after_blas_calls_says_so_and_older_runs_open(capsys):
    line = "bench ij->i 4x5 --device cpu --peers none --after-blas --json run.json"
    assert main(line.split()) == 0
    assert "after BLAS calls" in capsys.readouterr().out
    saved = Path("run.json")
    assert results.read_run(saved).after_blas
    content = json.loads(saved.read_text())
    del content["after_blas"]
    saved.write_text(json.dumps(content))
    assert not results.read_run(saved).after_blas
