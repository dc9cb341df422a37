# build_rpm.py lays out the files, and defines the macros that start with shmguard_.

# Nothing may rewrite the files, or compile them for this machine's Python.
%global __os_install_post %{nil}
# What the rpm of RHEL 8 reads, also in FIPS mode.
%global _binary_payload w9.gzdio
%global _binary_filedigest_algorithm 8

Name: shmguard
Version: %{shmguard_version}
Release: %{shmguard_release}
Summary: %{shmguard_summary}
License: Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND MIT AND PSF-2.0 AND Unlicense
Packager: %{shmguard_packager}
BuildArch: noarch
AutoReqProv: no
# python3 is 3.6 on RHEL 8 and 3.9 on RHEL 9, and their python3-systemd serves only that one.
Requires: (python3 >= 3.10 or python3.12 or python3.11)
Recommends: (python3-systemd if python3 >= 3.10)
Requires: findutils grep sed systemd
Provides: %{shmguard_bundled}

%description
%include %{_sourcedir}/description

%install
cp -a "%{_sourcedir}/root/." "%{buildroot}"

%files -f %{_sourcedir}/files

# In each script, $1 is how many versions there will be: 1 at an install, 2 at an upgrade, and 0 at
# a removal.
%pre
#FUNCTIONS#
if [ "$1" = 1 ]; then
    refuse_beside_pip_service
fi
remove_bytecode

%post
#FUNCTIONS#
make_bytecode
journalctl --update-catalog || true
if [ "$1" = 1 ]; then
    # A removal leaves installed.yaml with the history, so that a later install behaves as this one.
    set_up_new_node && occasion=install || occasion=upgrade
    systemctl --quiet enable shmguard.service || true
    start_service $occasion systemctl restart
else
    start_service upgrade systemctl try-restart
fi

%preun
#FUNCTIONS#
if [ "$1" = 0 ]; then
    systemctl --quiet --no-reload disable shmguard.service || true
    stop_service systemctl stop
    remove_bytecode
fi

%postun
#FUNCTIONS#
if [ "$1" = 0 ] && systemd_runs_here; then
    systemctl daemon-reload || true
    journalctl --update-catalog || true
fi
