#!/bin/sh
# Makes a Debian root the guest's. It runs in a chroot, and its arguments are UID:NAME of users.
set -eu
cd "$(dirname "$0")"

for user; do
    useradd --create-home --shell /bin/bash --uid "${user%:*}" "${user#*:}"
done
echo node1 > /etc/hostname
echo '127.0.0.1 localhost node1' > /etc/hosts
: > /etc/resolv.conf

install -D -m 644 agent.py /usr/local/lib/agent.py
install -m 644 agent.service /etc/systemd/system/
systemctl enable agent.service

put() { mkdir -p "$(dirname "$1")"; cat > "$1"; }
put /usr/lib/systemd/logind.conf.d/00-test-node.conf <<END
[Login]
UserStopDelaySec=1
END
put /etc/docker/daemon.json <<END
{"bridge": "none", "iptables": false}
END
put /etc/containerd/config.toml < containerd.toml

# The runtimes start when a test needs them. The rest would only cost emulated time.
rm -f /etc/systemd/system/*.wants/containerd.* /etc/systemd/system/*.wants/docker.*
systemctl mask getty.target timers.target e2scrub_reap.service ldconfig.service
