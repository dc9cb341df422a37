"""Which job a question is about, and how to put it to the node that ran the job."""

import re
import shlex
from dataclasses import dataclass

from shmguard import text
from shmguard.explain.logscan import Sighting
from shmguard.model.records import SCHEDULERS

_SLURM_JOB = re.compile(r"(?:slurm:)?(\d{1,10}(?:[_+]\d{1,10})?)")
_POD = re.compile(r"(?:pod:)?([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9.-]*)")
_PREFIXED = re.compile(rf"(?:{'|'.join(SCHEDULERS)}|pod|container|unit):\S+")
_UNIT = re.compile(r"[\w:@.\\-]+\.(?:service|scope)")
# The names that Slurm and PBS give a job's output unless they are told otherwise.
_DEFAULT_FILE = re.compile(r"slurm-(\d+(?:_\d+)?)\.(?:out|err)\b|.+\.[oe](\d{3,})(?:\.\w{2,3})?$")
_NUMBER = re.compile(r"(?<![A-Za-z\d])\d{1,10}(?![A-Za-z\d])")
_CONTAINER_HOST = re.compile(r"[0-9a-f]{12}")


@dataclass(frozen=True)
class Elsewhere:
    """Signs that the job ran on another machine."""

    machine: str  # this one
    workload: str | None  # as it was typed. Without one, the only sign is a host in the log
    nodes: str | None = None  # where it ran, if that is known
    log: str | None = None  # a path

    @property
    def in_words(self) -> str:
        if self.workload is None:
            return f"The log is from {self.nodes}, and this machine is {self.machine}."
        if self.nodes:
            return f"This machine ({self.machine}) did not run {self.workload}: {self.nodes} did."
        unknown = f"{self.no_record} It ran elsewhere, was not seen, or is another user's."
        if slurm_job(self.workload) and not self.log:
            unknown += " If it is held, its node may have been unfit: `sinfo -R` lists those."
        return unknown if self.log else f"{unknown} If it ran here, give its log with --file."

    @property
    def no_record(self) -> str:
        return f"This machine ({self.machine}) has no record of {self.workload}."

    @property
    def command(self) -> str:
        """What asks the right node."""
        question = ["shmguard", "explain"]
        if self.workload:
            question += ["--workload", self.workload]
        if pod := _POD.fullmatch(self.workload or ""):
            where = f"-n {pod[1]} {pod[2]}"
            node = f"$(kubectl get pod {where} -o jsonpath='{{.spec.nodeName}}')"
            daemon = (
                "$(kubectl -n shmguard get pod -o name -l app.kubernetes.io/name=shmguard "
                f'--field-selector spec.nodeName="{node}")'
            )
            ask = f'kubectl -n shmguard exec -i "{daemon}" -- {shlex.join(question)}'
            return f"{ask} - < {_word(self.log)}" if self.log else ask
        if self.log or not self.workload:
            question += ["--file", self.log or "LOG"]
        asking = " ".join(map(_word, question))
        if self.nodes:
            return f"srun -l -w {_word(self.nodes)} {asking}"
        if job := slurm_job(self.workload):
            return f'srun -l -w "$(sacct -nXP -j {job} -o NodeList | tail -1)" {asking}'
        return f"ssh NODE {asking}"


def _word(word: str) -> str:
    return shlex.quote(text.printable(word))


def slurm_job(typed: str | None) -> str | None:
    """The id in it, as sacct takes it."""
    found = _SLURM_JOB.fullmatch(typed or "")
    return found[1] if found else None


def is_workload(word: str) -> bool:
    """Whether its form leaves little doubt. A container's name could be anything."""
    return any(form.fullmatch(word) for form in (_SLURM_JOB, _POD, _PREFIXED, _UNIT))


def stated_job(sighting: Sighting, file_name: str) -> str | None:
    """A job id that the scheduler itself put in the log, or in its name."""
    found = _DEFAULT_FILE.match(file_name)
    return sighting.job or (found and (found[1] or f"pbs:{found[2]}"))


def hints(sighting: Sighting, file_name: str) -> list[str]:
    """Words that name the job only if such a workload ran here at the time."""
    return [*reversed(_NUMBER.findall(file_name)), *sighting.hosts]


def other_hosts(sighting: Sighting, own_names: set[str]) -> list[str]:
    """The machines that the log is from, unless this is one of them."""
    hosts = [host for host in sighting.hosts if not _CONTAINER_HOST.fullmatch(host)]
    return [] if {"localhost", *own_names} & set(map(str.lower, hosts)) else hosts
