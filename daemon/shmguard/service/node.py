"""What all duties share."""

from dataclasses import dataclass, field

from shmguard.policy.grow import Wants
from shmguard.service.duties import News
from shmguard.service.node_lock import NodeLock
from shmguard.service.recorder import Recorder
from shmguard.service.reporter import Reporter
from shmguard.watch.ledger import Ledger
from shmguard.watch.processes import Processes
from shmguard.watch.sysv import IpcWatch
from shmguard.watch.view import View


@dataclass
class Node:
    view: View
    ledger: Ledger
    processes: Processes
    ipc: IpcWatch
    lock: NodeLock
    reporter: Reporter
    recorder: Recorder
    is_whole: bool  # False with --path
    is_stopping: bool = False  # no deletion may begin
    ipc_judged_at: float = 0.0  # when that look at the SysV objects began
    wants: Wants = field(default_factory=Wants)
    # What a duty can wait for.
    reloaded: News = field(default_factory=News)
    mounts_changed: News = field(default_factory=News)
    in_demand: News = field(default_factory=News)  # a workload shows that it needs its mount
    counted: News = field(default_factory=News)  # `view.census` is new
    logind_spoke: News = field(default_factory=News)
    session_ended: News = field(default_factory=News)
    guard_looked: News = field(default_factory=News)
    hurry: News = field(default_factory=News)  # a purge is under way, or an epilog waits
