"""The development commands. Any Python from 3.9 on runs this file; uv provides the rest.

demo [ARGUMENTS]   install into .venv, and run each task on generated images
setup              create or update the two test environments
test               setup, then lint, types, layers, the manual, tests and coverage
docs               setup, then generate the reference pages and build the manual in build/manual
lock               resolve the latest library releases into the two lock files
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LATEST_PYTHON = (ROOT / ".python-version").read_text(encoding="ascii").strip()
SLICER_PYTHON = "3.12"
TEST_EXTRAS = ["--extra", "dask", "--extra", "onnx", "--group", "test"]
DEBIAN_PACKAGES = [
    # What Qt and VTK need to draw without a display.
    *("libegl1", "libgl1", "libgl1-mesa-dri", "libosmesa6", "libxkbcommon0", "libdbus-1-3"),
    *("libfontconfig1", "fonts-dejavu-core"),
    "mricron-data",  # A real whole head, to test brain extraction on.
]


def get_program(environment: str, name: str) -> str:
    """Return the path of the program `name` in the virtual environment directory `environment`."""
    return str(ROOT / environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}"))


def run_command(*command: str, **variables: str) -> None:
    """Run `command` in the repository, with `variables` added to its environment."""
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)


def find_uv() -> str:
    """Return the path of uv, after installing it into `.venv-tools` if there is none."""
    uv = shutil.which("uv") or get_program(".venv-tools", "uv")
    if not Path(uv).exists():
        venv.create(ROOT / ".venv-tools", with_pip=True)
        run_command(get_program(".venv-tools", "python"), "-m", "pip", "install", "--quiet", "uv")
    return uv


def install_environment(environment: str, python: str, *requirements: str) -> None:
    """Create `environment` with the Python version `python`, and install the project into it.

    PyTorch comes from its own index, which has the build that suits the computer: on Linux without a GPU,
    that saves several gigabytes of CUDA libraries. If that index cannot be reached, or
    `ONCOSLICE_TORCH_INDEX` is `default`, it comes from the same index as the other libraries.
    """
    uv = find_uv()
    if not (ROOT / environment / "pyvenv.cfg").exists():
        # pyenv offers only the versions that it is asked for. uv downloads a Python that it does not find.
        run_command(uv, "venv", "--quiet", "--python", python, environment, PYENV_VERSION=python)
    print(f"Installing into {environment}", flush=True)
    install = [uv, "pip", "install", "--quiet", "--python", environment, "--editable", ".", *requirements]
    if os.environ.get("ONCOSLICE_TORCH_INDEX") != "default":
        attempt = subprocess.run([*install, "--torch-backend", "auto"], cwd=ROOT, capture_output=True)
        if attempt.returncode == 0:
            return
    run_command(*install)


def install_debian_packages() -> None:
    """Install the missing ones of `DEBIAN_PACKAGES`, on systems that have apt."""
    if not shutil.which("apt-get"):
        return
    if subprocess.run(["dpkg", "--status", *DEBIAN_PACKAGES], capture_output=True).returncode:
        print("Installing", *DEBIAN_PACKAGES, flush=True)
        apt = ["sudo"] * (os.geteuid() != 0) + ["apt-get", "-qq"]
        run_command(*apt, "update")
        run_command(*apt, "install", "--yes", *DEBIAN_PACKAGES, DEBIAN_FRONTEND="noninteractive")


def run_demo(*arguments: str) -> None:
    """Run `oncoslice demo` with `arguments`. Once installed, it needs no network."""
    installed = ROOT / ".venv/installed.lock"
    if not installed.exists() or installed.read_bytes() != (ROOT / "requirements.lock").read_bytes():
        python = sys.executable if sys.version_info >= (3, 12) else LATEST_PYTHON
        install_environment(".venv", python, "--constraint", "requirements.lock", "--compile-bytecode")
        shutil.copyfile(ROOT / "requirements.lock", installed)
    subprocess.run([get_program(".venv", "oncoslice"), "demo", *arguments], check=True)


def set_up_tests() -> None:
    """Create `.venv-latest` with the latest libraries, and `.venv-slicer` with Slicer's."""
    install_debian_packages()
    common = ["--requirement", "pyproject.toml", *TEST_EXTRAS]
    install_environment(".venv-latest", LATEST_PYTHON, *common, "--constraint", "requirements.lock")
    slicer = ["--requirement", "Testing/slicer.txt", "--constraint", "Testing/slicer.lock"]
    install_environment(".venv-slicer", SLICER_PYTHON, *common, *slicer)
    for environment in ".venv-latest", ".venv-slicer":
        peers = ["--no-deps", "--requirement", "Testing/peers.txt"]
        run_command(find_uv(), "pip", "install", "--quiet", "--python", environment, *peers)


def build_manual() -> None:
    """Regenerate the reference pages, and build the manual's site. A broken link or anchor is an error."""
    set_up_tests()
    run_command(get_program(".venv-latest", "python"), "scripts/write_reference.py")
    run_command(get_program(".venv-latest", "zensical"), "build", "--strict", "--clean")


def run_tests() -> None:
    """Run the engine's tests on the latest Python and, beside them, the modules' tests on Slicer's."""
    set_up_tests()
    # The processes fill the cores, so more threads would only wait for each other.
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
    # uv installs no bytecode, so without this every process would compile torch again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    run_command(get_program(".venv-latest", "ruff"), "check", ".")
    run_command(get_program(".venv-latest", "ruff"), "format", "--check", ".")
    run_command(get_program(".venv-latest", "lint-imports"), "--no-cache")
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+", errors="replace") as log:
        pytest = ["-p", "no:cacheprovider", "--cov", "--cov-report="]
        slicer_tests = subprocess.Popen(
            [get_program(".venv-slicer", "pytest"), *pytest, "Testing/slicer_side"],
            cwd=ROOT,
            env=os.environ | {"COVERAGE_FILE": f"{directory}/.coverage.slicer"},
            stdout=log,
            stderr=log,
        )
        try:
            # Slicer's environment holds the source to the oldest libraries.
            run_command(get_program(".venv-slicer", "mypy"))
            run_command(
                *(get_program(".venv-latest", "pytest"), *pytest, "--ignore", "Testing/slicer_side"),
                *("--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile"),
                COVERAGE_FILE=f"{directory}/.coverage.engine",
            )
        finally:
            slicer_tests.wait()
            log.seek(0)
            print(log.read(), flush=True)
        if slicer_tests.returncode:
            sys.exit(slicer_tests.returncode)
        run_command(get_program(".venv-latest", "coverage"), "combine", "--quiet", directory)
    print("Line coverage in percent, without worker processes: ", end="", flush=True)
    run_command(get_program(".venv-latest", "coverage"), "report", "--format", "total")


def update_locks() -> None:
    """Write `requirements.lock` and `Testing/slicer.lock`, for every system."""
    command = [find_uv(), "pip", "compile", "--quiet", "--universal", "--upgrade", "--no-annotate"]
    command += ["--python-version", SLICER_PYTHON, "pyproject.toml", *TEST_EXTRAS]
    for arguments in ["-o", "requirements.lock"], ["Testing/slicer.txt", "-o", "Testing/slicer.lock"]:
        run_command(*command, *arguments, "--custom-compile-command", "python scripts/tasks.py lock")


COMMANDS = {
    "demo": run_demo,
    "setup": set_up_tests,
    "test": run_tests,
    "docs": build_manual,
    "lock": update_locks,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    try:
        COMMANDS[sys.argv[1]](*sys.argv[2:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
