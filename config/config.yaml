# shmguard's configuration. Every key is optional; a commented one shows its default.
# Files named config.d/*.yaml beside this one are read after it, in name order.
# Check it with `sudo shmguard config`, and apply it with `systemctl reload shmguard`.
# If it has an error, the reload fails and the daemon keeps its last good settings.

web:
  # All addresses, for Prometheus. The port shows totals, users and workloads, and never a
  # segment's name or a command. Without this key: 127.0.0.1:10077. A change needs a restart.
  listen_address: ":10077"
  # HTTPS needs both of these. With a CA as well, each client must show a certificate from it.
  #tls_cert_file: /etc/shmguard/tls/server.crt
  #tls_key_file: /etc/shmguard/tls/server.key
  #tls_client_ca_file: /etc/shmguard/tls/ca.crt

guard:
  # protect: turn logind's RemoveIPC off, so that a logout cannot delete a running job's shared
  # memory. shmguard then cleans up after a logout itself.
  # observe: only report. That is the default without this key.
  mode: protect
  # That cleanup waits until the user has had no process for this long.
  #sweep_after: 10m

#census: # the regular scan of which process holds which segment
#  interval: 30s # shmguard waits longer on a node where the scan is slow

#space: # how full a mount may get, in bytes or inodes, before it is reported
#  warning: 80%
#  critical: 95%

#leaks: # an orphan is a segment that a finished job left behind
#  min_age: 1h # a segment must be unused for this long to count as one
#  keep: [] # names that must be kept, such as ["psm_*"]

# Each remedy prevents a failure. While one is off, shmguard records what it would have done.
# A new install turns grow and repair on, in installed.yaml. What is set here overrides that.
#remedies:
#  grow: false # true: raise a container's or pod's /dev/shm from its default 64 MiB
#  grow_limit: 50% # of the workload's memory limit, or of free memory where it has none; or a size
#  grow_start: auto # how much of that it gets before it shows a need; or a size or a percentage
#  repair: false # true: put back the mode that a mount was given
#  reclaim: false # true: remove a job's leftovers as soon as it has ended
#  raise_limits: false # true: raise default limits on open files, mappings, SysV and queues
#  exclude: [] # workloads to leave alone, such as ["kube-system/*"], or "host"

#stuck_exit: # report a process that takes longer than this to exit
#  after: 2m

#history: # how much of the record of incidents and peak usage to keep
#  max_age: 90d
#  max_size: 64M

#slurm:
#  notify: false # true: tell a job at once, with `scontrol notify`, if it hangs at exit or is hit

#kubernetes:
#  events: false # true: tell each pod of its incidents, for `kubectl describe pod`

# Your own software's segments, by name. These patterns are tried before the built-in ones.
#families:
#  - name: feature_cache
#    pattern: 'fcache_(?P<pid>\d+)_.+'
#    peers_remove: true
#    reap: true
