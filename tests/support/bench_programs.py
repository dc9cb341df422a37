"""Programs that only benchmarks use, so each is installed or built at its first use."""

import os
import subprocess
import sys

from support import conda, debian, job_libraries
from support.cache import SYSTEM_PYTHON, cached, quietly, read_list
from support.host import HARNESS, JOB_LIBRARIES, job_file

_ROOT = "/run/apptainer-root"
_GUEST_LIBRARIES = "/opt/pytorch"
_PIECE_BYTES = 16 << 20  # the guest holds several copies of a command's input


def apptainer(box, *options):
    """Put a command after it. The image has this machine's /usr."""
    prefix = conda.environment("apptainer", read_list(debian.LISTS / "apptainer.txt"))
    box.sh(f"""
        mkdir -p {_ROOT}; cd {_ROOT}; mkdir -p dev etc proc sys tmp usr var/tmp
        for directory in bin sbin lib lib64; do ln -sfn usr/$directory $directory; done
    """)
    return prefix / "bin/apptainer", "--silent", "exec", f"--bind=/usr,{HARNESS}", *options, _ROOT


def deepspeed_all_reduce():
    """The command line of tests/jobs/deepspeed_all_reduce.py."""
    packages, torch = read_list(debian.LISTS / "deepspeed.txt"), job_libraries.site_packages()

    def build(directory):
        pip = sys.executable, "-m", "pip", "--python", SYSTEM_PYTHON, "install", "--no-deps"
        quietly(*pip, "--target", directory, *packages[1:])
        # Its all-reduce is compiled against the jobs' PyTorch.
        settings = {"DS_ACCELERATOR": "cpu", "DS_BUILD_SHM_COMM": "1"}
        settings["PYTHONPATH"] = f"{torch}:{directory}"
        options = "--no-build-isolation", "--no-cache-dir", "--target", directory
        quietly(*pip, *options, packages[0], env=os.environ | settings)

    libraries = cached("deepspeed", (packages, torch), build)
    settings = f"PYTHONPATH={JOB_LIBRARIES}:{libraries}", "OMP_NUM_THREADS=1", "DS_ACCELERATOR=cpu"
    return "env", *settings, SYSTEM_PYTHON, "-u", job_file("deepspeed_all_reduce")


def put_pytorch(vm):
    """Lets `host.job` run a DataLoader in the guest, whose emulated CPU is too old for NumPy."""
    if not vm.path(_GUEST_LIBRARIES).exists():
        unused = "numpy*", "torch/include", "torch/test", "torch/bin/test*", "sympy", "networkx"
        pack = "tar", "--create", *(f"--exclude={one}" for one in unused), "."
        archive = subprocess.check_output(pack, cwd=job_libraries.site_packages())
        vm.sh("rm -rf /opt/partial; mkdir /opt/partial")
        for at in range(0, len(archive), _PIECE_BYTES):
            vm.sh("cat >> /opt/partial/tar", input=archive[at : at + _PIECE_BYTES])
        vm.sh(f"cd /opt/partial; tar -xf tar; rm tar; chmod 755 .; mv $PWD {_GUEST_LIBRARIES}")
    vm.run("ln", "-sfn", _GUEST_LIBRARIES, JOB_LIBRARIES)
