"""Container images made without a registry, as archives for `docker load` and `ctr import`."""

import hashlib
import io
import json
import re
import shutil
import tarfile

from support import images
from support.cache import CHECKOUT, cached, quietly
from support.daemonset import CONTAINERFILE, copies
from support.vm import disk

# The kubelet would try to pull an image tagged `latest`.
WORK = "localhost/work:test"
PAUSE = "localhost/pause:test"
SHMGUARD = "localhost/shmguard:test"

OCI = "application/vnd.oci.image"
SEARCH_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def programs():
    """A root directory with busybox and tests/jobs/work.c in /bin."""
    source, layer = CHECKOUT / "tests/jobs/work.c", images.layers(disk.ROOT)[0]

    def build(directory):
        for name in ("bin", "tmp"):
            (directory / name).mkdir()
        (directory / "tmp").chmod(0o1777)
        busybox = shutil.copy(layer / "usr/bin/busybox", directory / "bin")
        for name in set(quietly(busybox, "--list").split()) - {"busybox"}:
            (directory / "bin" / name).symlink_to("busybox")
        quietly("gcc", "-static", "-Os", "-s", "-o", directory / "bin/work", source)

    return cached("vm-programs", (source.read_text(), layer), build)


def work():
    return _archive(WORK, _layer({".": programs()}), {"Cmd": ["work"]})


def pause():
    config = {"Entrypoint": ["/pause"], "User": "65535:65535"}
    return _archive(PAUSE, _layer({"pause": programs() / "bin/work"}), config)


def shmguard():
    """The Containerfile's COPY lines, over a base layer that is already in the guest.

    The archive leaves that layer out, so containerd must have been given it first.
    """
    config = {
        key: json.loads(re.search(rf"(?m)^{key.upper()} (.*)", CONTAINERFILE)[1])
        for key in ("Entrypoint", "Cmd")
    }
    layer = _layer({target.lstrip("/"): source for target, source in copies().items()})
    size = (disk.base_layer() / "layer.tar").stat().st_size
    base = {"mediaType": f"{OCI}.layer.v1.tar", "digest": base_layer_digest(), "size": size}
    return _archive(SHMGUARD, layer, config, below=[base])


def base_layer_digest():
    return "sha256:" + (disk.base_layer() / "digest").read_text().strip()


def blob_path(digest):
    return "blobs/" + digest.replace(":", "/")


def _layer(sources):
    """The same files give the same bytes, so that a runtime unpacks them only once."""

    def plain(entry):
        if "__pycache__" in entry.name and "/libraries/" not in entry.name:
            return None
        entry.mtime = entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for target, source in sources.items():
            tar.add(source, target, filter=plain)
    return layer.getvalue()


def _archive(name, layer, config, below=()):
    files = {}

    def add(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        files[blob_path(digest)] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(content)}

    layers = [*below, add("layer.v1.tar", layer)]
    image = {
        "architecture": "amd64",
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [one["digest"] for one in layers]},
        "config": {"Env": [SEARCH_PATH], **config},
    }
    settings = add("config.v1+json", _json(image))
    parts = {"schemaVersion": 2, "config": settings, "layers": layers}
    manifest = add("manifest.v1+json", _json(parts))
    manifest["annotations"] = {"io.containerd.image.name": name}
    files["oci-layout"] = _json({"imageLayoutVersion": "1.0.0"})
    files["index.json"] = _json({"schemaVersion": 2, "manifests": [manifest]})
    # Docker 20.10 reads only this one.
    for_docker = {
        "RepoTags": [name],
        "Config": blob_path(settings["digest"]),
        "Layers": [blob_path(one["digest"]) for one in layers],
    }
    files["manifest.json"] = _json([for_docker])

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def _json(value):
    return json.dumps(value).encode()
