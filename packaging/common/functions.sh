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
}

# Not in config.yaml, which an upgrade replaces if nobody has edited it. A node that has the state
# directory has run shmguard before, from pip or a package that was removed, and keeps its behaviour.
turn_remedies_on_if_new() {
    [ -e /var/lib/shmguard ] || [ -e /etc/shmguard/installed.yaml ] ||
        install -m 644 /usr/lib/shmguard/shmguard/data/installed.yaml /etc/shmguard/
}

# With True it asks the daemon, and with False it reads the files. If those are bad, it says nothing.
say_remedies() {
    /usr/lib/shmguard/interpreter -I -c "
import sys, textwrap
sys.path.insert(0, '/usr/lib/shmguard')
from shmguard.commands.install import remedies
*states, how = remedies(running=$1)
print(*('shmguard: ' + state for state in states), textwrap.fill(how, 90), sep='\n')
" 2>/dev/null
}

how_to_turn_off() {
    echo "To turn it off until reboot: shmguard guard off"
    echo "To keep it off, also set guard.mode: observe in /etc/shmguard/config.yaml,"
    echo "and in any file in /etc/shmguard/config.d that sets it."
}

# The arguments are the command that restarts it. The guard's drop-in outlives the daemon, so jobs
# are safe meanwhile.
start_service() {
    if ! systemd_runs_here; then
        echo "shmguard: systemd is not running here. The service and its guard start at boot."
        how_to_turn_off
        say_remedies False || true
        return
    fi
    systemd-tmpfiles --create shmguard.conf || true
    systemctl daemon-reload || true
    "$@" shmguard.service >/dev/null || true

    if ! systemctl --quiet is-active shmguard.service; then
        echo "shmguard: the service is not running. See: systemctl status shmguard"
    fi
    state=$(/usr/bin/shmguard guard status | sed -n 's/^Guard: *//p')
    case $state in
    protecting*)
        echo "shmguard: the guard is on. A logout no longer removes a running job's shared memory."
        how_to_turn_off
        ;;
    not_needed*) echo "shmguard: the guard has nothing to do:${state#*:}" ;;
    failed*) echo "shmguard: the guard cannot protect:${state#*:}" ;;
    unknown*) echo "shmguard: cannot tell whether the guard protects:${state#*:}" ;;
    off*) echo "shmguard: the guard is off:${state#*:} To turn it on until reboot: shmguard guard on" ;;
    esac
    say_remedies True || say_remedies False || true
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
