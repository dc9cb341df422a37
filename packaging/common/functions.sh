# What the scripts of the .deb and of the RPM share. The build copies it into each of them.

# A chroot may have the host's /run, and the host's service is not ours to touch.
systemd_runs_here() {
    [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot
}

# That unit would hide the package's, and go on running the other code.
refuse_beside_pip_service() {
    grep -qs '^# Written by .shmguard install' "$DPKG_ROOT/etc/systemd/system/shmguard.service" ||
        return 0
    echo "shmguard is already a service, installed with pip. Run its 'shmguard uninstall' first." >&2
    echo "To keep the guard on meanwhile, see 'From pip to a package' in docs/rollout.md." >&2
    exit 1
}

# Neither the service nor a user can write these, and each would start slowly without them.
make_bytecode() {
    /usr/lib/shmguard/interpreter -I -m compileall -fq /usr/lib/shmguard
}

remove_bytecode() {
    [ -d /usr/lib/shmguard ] || return 0
    find /usr/lib/shmguard -name __pycache__ -prune -exec rm -rf {} +
    # rpm compiles the other version's files too, and then cannot remove their directories.
    find /usr/lib/shmguard -type d -empty -delete
}

# Not in config.yaml, which an upgrade replaces if nobody has edited it. A node that has the state
# directory has run shmguard before, from pip or a package that was removed, and keeps its behaviour.
# It fails on such a node.
set_up_new_node() {
    [ ! -e /var/lib/shmguard ] && [ ! -e /etc/shmguard/installed.yaml ] &&
        install -m 644 /usr/lib/shmguard/shmguard/data/installed.yaml /etc/shmguard/
}

# The arguments are "install", "upgrade" or "", and then the command that restarts it. The guard's
# drop-in outlives the daemon, so jobs are safe meanwhile.
start_service() {
    occasion=$1 booted=
    shift
    if systemd_runs_here; then
        booted=booted
        systemd-tmpfiles --create shmguard.conf || true
        systemctl daemon-reload || true
        "$@" shmguard.service >/dev/null || true
    fi
    /usr/lib/shmguard/report "$occasion" $booted || true
}

end_guard() {
    drop_in=/run/systemd/logind.conf.d/zz-shmguard.conf
    [ -e "$drop_in" ] || [ -e /run/shmguard/guard-active ] || return 0
    # An empty config, because a mistake in the real one must not keep the guard on.
    if /usr/bin/shmguard guard off --force --config /dev/null >/dev/null; then
        echo "shmguard: the guard is off, and logind has its own RemoveIPC again."
    else
        # A reload is not safe, and a restart of logind can itself purge.
        rm -f "$drop_in"
        echo "shmguard: the guard's drop-in is removed, but logind was not reloaded."
        echo "It keeps RemoveIPC=no until its next reload, or a reboot."
    fi
}

# For a removal, never an upgrade. The arguments are the command that stops it.
stop_service() {
    systemd_runs_here || return 0
    "$@" shmguard.service >/dev/null || true
    end_guard
    # A later install would obey that `guard off`. If the marker is left, that install needs it to
    # tell the guard's RemoveIPC=no from the site's.
    find /run/shmguard -depth ! -name guard-active -delete 2>/dev/null || true
}
