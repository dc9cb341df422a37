# Release 09b3fbd stored incidents with no cause code. These patterns recover it from the words that
# release used, so they must not follow later rewording. Read by publish/migration.py.
#
# For each kind, the first cause whose pattern is found in "ADVICE\nMESSAGE" holds. A user chooses
# the names within a message, so patterns rest on the advice or on the message's end where they can.
# A named group is a figure.
causes:
  ipc_purge: {unit_purge: '^Give that unit', logind: ''}
  purge_prevented: {logout: ''}
  exposed:
    unit_stop: '^Give that unit'
    tmpfiles: '^Remove the age'
    guard_failed: '^Remove that cause'
    logout: ''
  guard_changed: {guard: ''}
  foreign_unlink: {tracker: '^Attach with', cleaner: ''}
  space_low: {memory_limit: "^Raise the job's memory limit", full: ''}
  inodes_low: {inodes: ''}
  undersized: {default_size: ''}
  sigbus: {full: ''}
  bad_mount:
    missing: 'from every shm_open\.$'
    not_tmpfs: 'so shared memory may go to disk\.$'
    read_only: 'Expect "Read-only file system"\.$'
    mode_denies: 'has mode (?P<mode>\d{4}), not 1777\. Expect "Permission denied"\.$'
    mode_unusual: 'has mode (?P<mode>\d{4}), not 1777\.(?: Without the sticky bit[^.]*\.)?$'
    mounted_over: 'segments by name\.$'
  leak: {owner_gone: 'Their owner has no process left, and nobody holds them\.$', workload_ended: ''}
  stuck_exit:
    kernel: '^No signal will end it'
    outlives_job: ' outlives its job, which has ended\. '
    zombie_leader: ' has lost its main thread, and '
    exit_handlers: ''
  reaped: {sweep: '^Nothing to do\. To keep data', reap: ''}
  events_lost: {queue_overflow: ''}

# The note at the end of a message that stands for several incidents. It is cut off first.
repeats: ' \[The last of \d+ like it, which cover \d+ in all\.\]$'
forecast: ' Expect "[^"]*"(?: or "[^"]*")?[\w ]*\.'
# The only name that it knew, after the scope of a pod's mount.
pod_name: ' of (pod:[0-9a-f-]+)(?:#\d+)? \(([a-z0-9-]+/[a-z0-9.-]+)\)'
