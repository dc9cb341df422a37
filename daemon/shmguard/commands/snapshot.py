"""Applies the rules to a census, for the daemon and for commands that run without one."""

import contextlib
from collections.abc import Collection, Sequence

from shmguard import clock
from shmguard.act import guard
from shmguard.config import Config
from shmguard.linux import ipc, tree
from shmguard.logind import conffiles
from shmguard.logind.bus import BUS_ERRORS, ask, ask_logind
from shmguard.logind.tmpfiles import ageing_rules
from shmguard.model.census import Census, LeftoverIpc
from shmguard.model.gauge import Gauge
from shmguard.model.incident import Problems
from shmguard.model.kinds import Kind
from shmguard.model.records import IpcObject, Logind, Workload
from shmguard.policy import exposure, grow, ipc_limits, leftovers, mounts, space, stuck
from shmguard.watch import labels
from shmguard.watch.census import add_exits, take_census
from shmguard.watch.exit_checks import ExitChecks
from shmguard.watch.mounts import MountFinder
from shmguard.watch.processes import Processes
from shmguard.watch.users import is_system_user, name_or_uid
from shmguard.watch.view import View


class Exposure:
    def __init__(self) -> None:
        self._units: dict[Workload, tuple[int, int] | None] = {}
        self._ageing: tuple[object, Problems] = None, {}
        self._standing: Problems = {}

    def _to_ageing(self) -> Problems:
        fingerprint = conffiles.fingerprint(f"{p}/tmpfiles.d" for p in conffiles.PREFIXES)
        if fingerprint != self._ageing[0]:
            self._ageing = fingerprint, exposure.to_ageing(ageing_rules())
        return self._ageing[1]

    def _purging_units(self, census: Census) -> dict[str, tuple[int, int]]:
        running = {
            process.workload
            for process in census.holders.table.by_pid.values()
            if process.workload and process.workload.runtime == "systemd" and process.uid
        }
        self._units = {unit: ids for unit, ids in self._units.items() if unit in running}
        with contextlib.suppress(*BUS_ERRORS):
            for unit in running - self._units.keys():
                name = unit.name.removeprefix("unit:")
                self._units[unit] = ask(lambda bus: bus.purged_ids(name))  # noqa: B023
        return {unit.name: ids for unit, ids in self._units.items() if ids}

    def find(self, census: Census, logind: Logind) -> Problems:
        if not any(exposure.is_purgeable(counted.mount) for counted in census.mounts.values()):
            return {}
        units = self._purging_units(census)
        objects = exposure.live_objects(census) if logind.remove_ipc or units else []
        found = exposure.to_logout(
            objects if logind.remove_ipc else (),
            lambda uid: is_system_user(uid) or uid in logind.logged_in,
            name_or_uid,
        )
        found |= exposure.to_units(objects, units)
        # The census is older than systemd's answers, and a job often ends just before its login.
        found = self._standing = {
            key: incident
            for key, incident in found.items()
            if key in self._standing or Processes.alive(incident.victims)
        }
        # With no systemd at work, a rule in a file removes nothing.
        return found if logind.absent else found | self._to_ageing()


def look(config: Config, paths: Sequence[str], *, seconds: float = 20.0) -> View:
    """The node as it is now, but for a census and what follows from it."""
    view = View(config, MountFinder(paths).find(), logind=ask_logind(min(3.0, seconds)))
    view.guard, view.ipc_limits = guard.inspect(view.logind), ipc.limits()
    _judge_ipc(view, ipc.objects())
    for mount in view.found.mounts.values():
        with contextlib.suppress(OSError), tree.reach(mount) as fd:
            view.gauges[mount.id] = Gauge(tree.space(fd), clock.now())
    return view


def survey(view: View, *, reap_ipc: bool, seconds: float = 20.0) -> Census:
    """Adds a census and its findings to what `look` saw."""
    found, config = view.found, view.config
    census = view.census = take_census(
        found.mounts.values(), config, seconds=seconds, reap_ipc=reap_ipc, facts=found.facts
    )
    add_exits(census, ExitChecks(), max(0.1, census.started + 2.5 * seconds - clock.now()))
    labels.wait()
    for key, counted in census.mounts.items():
        if key in view.gauges and not counted.space.size:
            view.gauges[key].add(counted.space, clock.now())
    view.blind_spots["daemon"] = "who made each segment, and what came before (no daemon answers)"
    view.conditions.update(Kind.STUCK_EXIT, stuck.exiting_now(census))
    view.conditions.update(Kind.LEAK, leftovers.leaks(census))
    view.conditions.update(Kind.EXPOSED, Exposure().find(census, view.logind))
    view.conditions.update("memory", space.memory_limits(census, config))
    view.conditions.update("quotas", space.quotas(census, config))
    view.conditions.update(Kind.UNDERSIZED, _undersized(view, census))
    _judge_ipc(view, census.ipc, census.reapable_ipc)
    judge_mounts(view, census.hidden_devices)
    return census


def _judge_ipc(view: View, objects: list[IpcObject], reapable: Sequence[LeftoverIpc] = ()) -> None:
    found = ipc_limits.running_out(objects, view.ipc_limits, view.config, reapable=reapable)
    view.conditions.update(Kind.IPC_LIMIT, found)


def _undersized(view: View, census: Census) -> Problems:
    found: Problems = {}
    gpu_workloads = census.gpu_workloads
    for key in census.mounts.keys() & view.gauges.keys():
        counted, gauge = census.mounts[key], view.gauges[key]
        mount, uses_gpu = counted.mount, str(counted.mount.workload) in gpu_workloads
        if signs := space.undersized_signs(mount, gauge.space, counted.families, uses_gpu):
            users = dict.fromkeys(holder for s in counted.summary for holder in s.holders)
            found[key] = space.undersized(mount, gauge, signs, list(users))
    return grow.with_offers(found, view.config)


def judge_mounts(view: View, hidden_devices: Collection[int] = ()) -> None:
    bad = mounts.bad_mounts(view.found.facts, view.config, hidden_devices)
    view.conditions.update(Kind.BAD_MOUNT, bad)
    for key, gauge in view.gauges.items():
        counted = view.census.mounts.get(key) if view.census else None
        mount, now, config = view.found.mounts[key], gauge.space, view.config
        levels = space.bytes_level(now, None, config), space.inodes_level(now, None, config)
        segments = counted.summary if counted else []
        found = space.running_out(mount, gauge, now, *levels, segments, config)
        view.conditions.update((Kind.SPACE_LOW, key), grow.with_offers(found, config))
