"""`shmguard notify`: tells the owner of a Slurm job that has just ended what happened to it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from shmguard import clock
from shmguard.act import notify
from shmguard.commands.client import need_daemon
from shmguard.errors import ShmguardError
from shmguard.linux import slurm
from shmguard.policy import notices
from shmguard.policy.notices import Notice

_DAEMON_SECONDS = 8.0
_RECORD_SECONDS = 10.0  # the controller tells slurmdbd of a short job only after its end


def _to_output(job: slurm.Job, details: slurm.Details, found: Sequence[Notice]) -> str:
    if not details.error_files or details.error_files == (os.devnull,):
        return "It has no output file."
    notify.append_as_owner(job, details.error_files, notices.as_output(found, job.id, job.node))
    return "Its error output has the notice."


def _to_accounting(job: slurm.Job, details: slurm.Details, found: Sequence[Notice]) -> str:
    deadline = clock.now() + _RECORD_SECONDS
    while (before := slurm.admin_comment(job, details.accounting_id)) is None:
        if clock.now() > deadline:
            raise ShmguardError("sacct does not know the job, so it gets no AdminComment")
        clock.sleep(1)
    if (comment := notices.as_comment(found, job.node, before)) is None:
        return "Its AdminComment was already set, and stays."
    notify.set_admin_comment(job, details.accounting_id, comment)
    return "Its AdminComment has the notice."


def run(socket: Path | None) -> Iterator[str]:
    """Yields what was done. Each way is tried, and then ShmguardError says which failed."""
    job = slurm.ended_job()
    request = {"names": job.names, "uid": job.uid, "failed": job.failed}
    found = [
        Notice(**one) for one in need_daemon(socket).stream("notices", _DAEMON_SECONDS, **request)
    ]
    if not found:
        return  # before any call to Slurm
    details = slurm.details(job)
    if not (found := notices.of_this_run(found, details.start)):
        return
    failures = []
    for deliver in (_to_output, _to_accounting):
        try:
            yield deliver(job, details, found)
        except ShmguardError as error:
            failures.append(str(error))
    if failures:
        raise ShmguardError("; ".join(failures))
