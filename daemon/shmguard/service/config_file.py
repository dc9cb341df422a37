"""The daemon's configuration file. A bad one is reported, and the last good one stays in force."""

import contextlib
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from shmguard.act import files
from shmguard.config import Config, accepted, possible_keeps, read
from shmguard.errors import ShmguardError
from shmguard.publish.web import tls_context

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
                self.load()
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
