from shmguard.linux import slurm
from support.cache import CHECKOUT


def test_a_blank_stderr_means_the_output_file():
    """As Slurm 26.05.5 showed a job from `sbatch --wrap`, whose script has an empty line."""
    shown = (CHECKOUT / "tests/data/scontrol-show-job-26.05.txt").read_text()
    job = slurm.ended_job({"SLURM_JOB_ID": "19", "SLURM_JOB_UID": "1500", "SLURM_JOB_GID": "1500"})
    assert slurm.parse_details(job, shown).error_files == ("/home/alice/slurm-19.out",)
