"""The daemon's configuration file. A bad one is reported, and the last good one stays in force."""

import contextlib
import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import trio

from shmguard.act import files
from shmguard.config import Config, accepted, possible_keeps, read
from shmguard.errors import ShmguardError
from shmguard.publish.tls import tls_context
from shmguard.service.duties import Alarm, in_thread, until_tick
from shmguard.service.node import Node

_BAD_EDIT = "The configuration has been edited, and a reload would fail: "

log = logging.getLogger(__name__)


@dataclass
class ConfigFile:
    path: Path | None
    state_dir: Path
    listen: tuple[str, int] | None  # from the command line, which overrides the file
    last_accepted: Config = field(default_factory=Config)
    _good: object = None
    _keeps: tuple[str, ...] = ()  # of the files as they were last read

    @property
    def in_force(self) -> Config:
        """A new leaks.keep needs no reload, since a deletion cannot be undone."""
        settings = self.overridden(self.last_accepted)
        return replace(settings, leak_keep=tuple(dict.fromkeys(settings.leak_keep + self._keeps)))

    def accept(self, settings: Config) -> None:
        self.last_accepted, self._good, self._keeps = settings, None, ()

    def load(self) -> Config:
        return accepted.load_current(self.path, self.state_dir)

    def fault(self) -> ShmguardError | None:
        """What a reload would reject in the files as they are now."""
        try:
            contents = list(read(self.path))
            if contents != self._good:  # reading is cheap, and parsing is not
                self._good, self._keeps = None, possible_keeps(contents)
                accepted.load_current(self.path, self.state_dir, contents=contents)
                self._good = contents
        except ShmguardError as error:
            return error
        return None

    def at_start(self) -> tuple[Config, ShmguardError | None]:
        """The settings to start with, and why the file was rejected, if it was."""
        loaded = None
        try:
            loaded = self.load()
            tls_context(loaded)
        except ShmguardError as error:
            copy = accepted.load(self.state_dir, self.path)
            if copy and copy != loaded:
                return copy, error
            if not loaded:
                raise
            # Only the TLS files are at fault, and no other settings would help. The port says so.
        return loaded, None

    def overridden(self, settings: Config) -> Config:
        return replace(settings, listen=self.listen) if self.listen else settings

    def save(self, settings: Config) -> None:
        copy = accepted.path(self.state_dir, self.path)
        if settings.draws_on(copy):  # the daemon started on it
            return
        try:
            self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write(copy, accepted.content(settings, self.path), 0o600)
        except OSError as error:
            log.warning("Cannot save a copy of the configuration in %s: %s.", copy, error.strerror)
            # An older copy could lack a leaks.keep pattern that has been added since.
            with contextlib.suppress(OSError):
                if accepted.load(self.state_dir, self.path) != settings:
                    copy.unlink()


class Settings:
    """Reloads the file when asked, and warns of a bad edit even if nobody asks."""

    def __init__(
        self,
        node: Node,
        file: ConfigFile,
        warn: Callable[[str | None], None],
        on_reload: Callable[[ssl.SSLContext | None], None],
    ) -> None:
        self._node, self.file, self._warn, self._on_reload = node, file, warn, on_reload
        self._reading, self._alarm, self._must_reload = trio.Lock(), Alarm(node.reloaded), False

    def reload_soon(self) -> None:
        self._must_reload = True
        self._alarm.ring()

    async def keep(self) -> None:
        view, file = self._node.view, self.file
        async with self._reading:
            await in_thread(file.save, file.last_accepted)
        while True:
            async with self._reading:
                fault = await in_thread(file.fault)
                if file.in_force != view.config:
                    view.config = file.in_force
                if view.warnings.get("config", _BAD_EDIT).startswith(_BAD_EDIT):
                    self._warn(f"{_BAD_EDIT}{fault}" if fault else None)
            await self._alarm.wait(until_tick(view.config.census_interval))
            if self._must_reload:
                self._must_reload = False
                with contextlib.suppress(ShmguardError):  # it is in the log
                    await self.reload()

    async def reload(self) -> None:
        node, file = self._node, self.file
        async with self._reading:
            try:
                loaded = await in_thread(file.load)
                tls = await in_thread(tls_context, loaded)
            except ShmguardError as error:
                await in_thread(file.fault)  # a bad file's leaks.keep counts too
                node.view.config = file.in_force
                self._warn(None)  # so that each failed reload is in the log
                warning = f"The configuration was not reloaded, and the old one stays: {error}"
                self._warn(warning)
                raise ShmguardError(warning) from None
            file.accept(loaded)
            node.view.config, node.ledger.families = file.in_force, loaded.families
            self._on_reload(tls)
            node.reloaded.tell()
            self._warn(None)
            await in_thread(file.save, loaded)
            log.info("The configuration was reloaded.")
