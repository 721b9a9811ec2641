import importlib.util
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, check_result, needs
from projects import Project, comparison, run_of, verdicts

from reprokit.launch import machine


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).link("examples", "config")


@pytest.mark.slow
def test_the_demo_finds_its_planted_fault_at_the_seam(project):
    assert project.audit(config="config/config.yaml") == 0
    assert project.last.stdout.splitlines()[-1].split() == ["report", "results/report.html"]
    assert project.result("heat")["verdict"] in ("identical", "close")
    faulty = check_result(project / "results/stale_halo/result.json")
    assert comparison(faulty, threads=2)["verdict"] == "identical"
    first = comparison(faulty, ranks=2)["first_failure"]
    assert (first["round"], first["path"]) == (4, "state.4.h5/T")
    assert first["index"][0] in (95, 96)


@needs("gmx")
@pytest.mark.long
def test_gromacs(project):
    assert project.audit(config="examples/gromacs/audit.yaml") == 0
    result = project.result("water")
    assert verdicts(result) == {
        "ranks=2": "close",
        "threads=2": "close",
        "repeat=2": "identical",
        "ranks=2,repeat=2": "identical",
        "threads=2,repeat=2": "identical",
    }
    found = comparison(result, ranks=2)
    assert [part["round"] for part in found["rounds"]] == [0, 10, 20, 30, 40]
    assert found["printed"]["most_digits"] >= 8
    assert run_of(result, ranks=2)["proof"]["status"] == "confirmed"


@needs("lmp", "mpiexec.openmpi")
@pytest.mark.slow
def test_lammps_needs_no_tolerance(project):
    project.write(
        "audit.yaml",
        """
        audits:
          melt:
            command: "{launcher} lmp -in in.melt -var heat {heat}"
            launcher: "mpiexec.openmpi --oversubscribe -n {ranks}"
            inputs: [examples/lammps/in.melt, examples/lammps/fcc.data]
            checkpoints: "dump.{round}.txt"
            auto: true
            repeats: 1
            vary:
              layout:
                serial: {ranks: 1, heat: 9999}
                two: {ranks: 2, heat: 9999}
                heated: {ranks: 2, heat: 300, expect: different}
        """,
    )
    assert project.quick_audit() == 0
    sound, heated = (comparison(project.result("melt"), layout=x) for x in ("two", "heated"))
    assert (sound["verdict"], sound["diagnosis"]["kind"]) == ("close", "rounding")
    assert (heated["diagnosis"]["kind"], heated["diagnosis"]["round"]) == ("jump", 400)


def opencl_offers(kind):
    code = (
        "import pyopencl as cl; assert any(d.type & cl.device_type.%s"
        " for p in cl.get_platforms() for d in p.get_devices())"
    )
    if not importlib.util.find_spec("pyopencl"):
        return False
    return not subprocess.run([sys.executable, "-c", code % kind], capture_output=True).returncode


@pytest.mark.slow
def test_real_kernels_through_opencl(project):
    if not opencl_offers("CPU"):
        pytest.skip("needs an OpenCL driver for the CPU, such as PoCL")
    assert project.audit("results/opencl/passed", config="examples/gpu/audit.yaml") == 0
    result = project.result("opencl")
    assert verdicts(result) == {
        "backend=opencl": "close",
        "repeat=2": "identical",
        "backend=opencl,repeat=2": "identical",
    }
    assert run_of(result, backend="opencl")["log"].startswith("OpenCL on")


@pytest.mark.gpu
def test_on_a_real_gpu(project):
    if not (machine.gpu_files() and opencl_offers("GPU")):
        pytest.skip("needs a GPU with OpenCL")
    assert project.audit("results/gpu/passed", config="examples/gpu/audit.yaml") == 0
    result = project.result("gpu")
    assert comparison(result, backend="opencl")["verdict"] == "close"
    assert run_of(result, backend="opencl")["proof"]["status"] == "confirmed"


@pytest.mark.long
def test_checks_inside_a_process_are_shown_and_gated_beside_an_audit(tmp_path):
    pytest.importorskip("torch")
    project = Project(shutil.copytree(ROOT / "examples/network", tmp_path / "network"))
    assert project.run("snakemake", "--cores", "2") == 0
    assert project.result("training")["verdict"] in ("identical", "close")
    for kind in ("gradients", "shadow", "layers"):
        names = (kind, f"{kind}_faulty")
        results = [check_result(project / f"results/{name}/result.json") for name in names]
        assert [(x["kind"], x["verdict"]) for x in results] == [
            (kind, "close"),
            (kind, "different"),
        ]
        assert f"{kind}_faulty/report.html" in project.page("")
    assert project.result("layers_faulty")["culprits"][0]["nodes"] == ["4"]
    shutil.copy(project / "build/shadow_faulty.json", project / "build/shadow.json")
    project.write("build/layers.json", '{"format": 1, "verdict": "close"}')
    assert project.audit(config="config.yaml") == 1
    assert [project.passed(name) for name in ("gradients", "shadow", "layers")] == [
        True,
        False,
        False,
    ]
    assert project.result("layers")["verdict"] == "error"
