"""The guest's disk, kernel and initrd. No code of shmguard is in them, so they stay cached."""

from pathlib import Path

from support import conda, debian, helm, images
from support.cache import cached, read_list
from support.host import USERS

ROOT = "vm/debian-12"
GUEST_FILES = Path(__file__).with_name("guest")
# On the disk: what stands in for the FROM and RUN of shmguard's Containerfile.
BASE_LAYER = "/opt/images/base-layer.tar"

TAKE_KERNEL = """
cp boot/vmlinuz-* "$1/kernel"
cp boot/initrd.img-* "$1/initrd"
cp -a lib/modules "$1/modules"
"""
PACK_BASE_LAYER = """
rm -rf usr/share/doc usr/share/info usr/share/locale usr/share/man usr/share/zoneinfo \\
    usr/lib/*/gconv usr/lib/*/perl-base var/cache/* var/lib/apt dev/*
tar --create --numeric-owner --file "$1/layer.tar" .
sha256sum "$1/layer.tar" | cut -d ' ' -f 1 > "$1/digest"
"""
MAKE_DISK = f"""
directory=$1 guest=$2 kubernetes=$3 layer=$4 helm=$5; shift 5
cp -a "$directory/modules/." lib/modules
for name in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet; do
    cp "$kubernetes/bin/$name" usr/local/bin
done
cp "$helm" usr/local/bin
install -D "$layer" .{BASE_LAYER}
cp -r "$guest" tmp/guest
chroot . sh /tmp/guest/customize.sh "$@"
rm -rf tmp/guest var/cache/apt/archives/*.deb "$directory/modules"
mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d . "$directory/disk" 8G
"""


def base_layer():
    """The directory that holds `layer.tar` and its `digest`."""
    inputs = (images.layers("default"), PACK_BASE_LAYER)
    return cached(
        "vm-base-layer", inputs, lambda to: images.with_root("default", PACK_BASE_LAYER, to)
    )


def kubernetes_programs():
    return conda.environment("kubernetes", read_list(debian.LISTS / "conda.txt"))


def boot_files(kernel=ROOT, root=ROOT):
    """The directory that holds `disk`, `kernel` and `initrd`. The arguments name images."""
    users = [f"{uid}:{name}" for uid, name in USERS.items()]
    parts = [kubernetes_programs(), base_layer() / "layer.tar", helm.program(), *users]
    guest = [path.read_bytes() for path in sorted(GUEST_FILES.glob("*.*"))]

    def build(directory):
        images.with_root(kernel, TAKE_KERNEL, directory)
        images.with_root(root, MAKE_DISK, directory, GUEST_FILES, *parts)

    inputs = (images.layers(root), images.layers(kernel), parts, guest, TAKE_KERNEL, MAKE_DISK)
    return cached("vm-disk", inputs, build)
