"""The directories that --path names, also those that only another process can see."""

import os
import re
from collections.abc import Sequence

from shmguard.errors import ShmguardError
from shmguard.linux import tree
from shmguard.model.records import MountId

_PROCESS_ROOT = re.compile(r"/proc/\d+(/task/\d+)?/root(?=/|$)")
_MOST_LINKS = 40
_USE_ROOT = "Name it by its full path, or as /proc/PID/root/PATH."


def split(directory: str) -> tuple[str, str]:
    """Into a root directory, which is / or /proc/PID/root, and the path below that."""
    match = _PROCESS_ROOT.match(directory)
    return (match[0], directory[match.end() :] or "/") if match else ("/", directory)


def identify(directory: str) -> MountId | None:
    return tree.identify_at(*split(directory))


def _resolve(path: str) -> str:
    """Like realpath, but it stops at /proc/PID/root. That link reads "/", which is our own."""
    done, links = "/", 0
    parts = (path if os.path.isabs(path) else f"{os.getcwd()}/{path}").split("/")
    while parts:
        step = os.path.normpath(os.path.join(done, parts.pop(0)))
        if _PROCESS_ROOT.fullmatch(step):
            return step + os.path.normpath(os.path.join("/", *parts)).rstrip("/")
        if not os.path.islink(step):
            done = step
        elif re.match(r"/proc/\d+/", step):
            raise ShmguardError(f"{path} leads through {step}. {_USE_ROOT}")
        elif (links := links + 1) > _MOST_LINKS:
            raise ShmguardError(f"{path} leads through too many symlinks")
        else:
            target = os.readlink(step)
            done = "/" if os.path.isabs(target) else done
            parts[:0] = target.split("/")
    return done


def _checked(path: str) -> str:
    try:
        directory = _resolve(path)
        root, below = split(directory)
        with tree.closing(tree.open_path(root, below)) as fd:
            # They differ if the working directory is in another mount namespace.
            if root == "/" and not os.path.samestat(os.stat(path), os.fstat(fd)):
                raise ShmguardError(f"{path} is not the {directory} seen from here. {_USE_ROOT}")
    except FileNotFoundError:
        raise ShmguardError(f"{path} does not exist") from None
    except NotADirectoryError:
        hint = "" if root == "/" else f" (no symlink below {root} is followed)"
        raise ShmguardError(f"{path} is not a directory{hint}") from None
    except OSError as error:
        raise ShmguardError(f"cannot open {path}: {error.strerror}") from None
    return directory


def checked_paths(paths: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(_checked, paths)))
