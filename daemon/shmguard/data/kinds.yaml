# The table of incident kinds, read by model/kinds.py. After a change, run `make generate`: it
# rewrites systemd/shmguard.catalog and the tables in docs/incidents.md.
# A new kind also needs its name in model/kinds.py, a rule and a test.
#
#   severities   those that the daemon reports it with. A kind that is only info needs no action
#   lasts        true if it is an active problem until it is resolved
#   raised_when  its row in the manual
#   subject, catalog   what `journalctl -x` says of it
#   figures      the keys that its `figures` may have
#   causes       each code that its `cause` may have:
#     means         what it stands for
#     forecast      the sentence of the message that says which error to expect, if it is fixed
#     explained_as  the entry of causes.yaml that `explain` answers with. Without it, `explain`
#                   ignores the incident
#     explains      the symptoms that it can bring about, the most direct first
#     only_warns    true if it is never enough to confirm a cause
#     error         the errno that the job's log must state for it to be confirmed
#     calls         a pattern for the error's line. It tells this cause from the others of its kind

ipc_purge:
  severities: [critical, info]
  raised_when: systemd deleted a user's shared memory. It is critical if a job was using it.
  subject: systemd removed a user's shared memory
  catalog: >-
    With RemoveIPC=yes, logind removes all of a user's shared memory, semaphores and queues when
    their last login session ends, even if a job of theirs is still running. PID 1 does the same
    when the last unit with their uid or gid stops, if one of those units had RemoveIPC= or
    DynamicUser=. A job that was using them fails the next time it opens or removes one.
  figures: &removal_figures
    segments: Files removed from the mount.
    ipc_objects: SysV objects and POSIX queues removed.
  causes:
    logind:
      means: logind removed them after the user's last logout.
      explained_as: logind
      explains: &removal_symptoms [name_missing, nccl_system_error, sysv_removed, leak_warning]
    unit_purge:
      means: PID 1 removed them when a unit with `RemoveIPC=` or `DynamicUser=` stopped.
      explained_as: unit_purge
      explains: *removal_symptoms

purge_prevented:
  severities: [info]
  raised_when: The guard kept logind from doing that.
  subject: The guard kept logind from removing a running job's shared memory
  catalog: >-
    The user's last login session ended while a workload of theirs was running. Without the guard,
    logind would have removed its shared memory.
  causes:
    logout: {means: The user's last login session ended.}

exposed:
  severities: [warning, critical]
  lasts: true
  raised_when: systemd could delete shared memory that is in use.
  subject: A running job's shared memory could be removed
  catalog: >-
    Nothing is lost yet. But a logout, the stop of a unit or a tmpfiles.d rule would remove shared
    memory that is in use, or the guard should protect jobs from logouts and cannot.
  causes:
    logout: {means: logind will remove it when the user next logs in and out.}
    unit_stop: {means: PID 1 will remove it when a unit with the same uid or gid stops.}
    tmpfiles: {means: A `tmpfiles.d` rule removes old files from `/dev/shm`.}
    guard_failed: {means: The guard cannot turn logind's `RemoveIPC` off.}

guard_changed:
  severities: [info]
  raised_when: The guard went on or off, or failed.
  subject: The guard, which keeps logind from removing shared memory, has changed
  catalog: >-
    The guard turns logind's RemoveIPC off with a drop-in file under /run. The file stays until a
    reboot or `shmguard guard off`, even while the daemon is stopped.
  causes:
    guard: {means: The guard changed its state or its drop-in.}

foreign_unlink:
  severities: [warning]
  raised_when: A process deleted a segment that another workload still needed.
  subject: A process removed a segment that another workload still needed
  catalog: >-
    The segment was open or mapped, or the workload that made it was still running. The usual
    causes are an epilog or cron job that removes files by owner or age, and CPython's resource
    tracker.
  figures: *removal_figures
  causes:
    cleaner:
      means: Another program removed it, such as `rm` or `find` in an epilog.
      explained_as: cleaner
      explains: *removal_symptoms
    tracker:
      means: CPython's resource tracker removed it when a program that had only attached exited.
      explained_as: tracker
      explains: *removal_symptoms

space_low:
  severities: [warning, critical]
  lasts: true
  raised_when: A mount, a memory limit or a quota is running out.
  subject: Shared memory is running out
  catalog: >-
    On a full mount, PyTorch, NCCL and PostgreSQL get "No space left on device", and Ray and Python
    die of SIGBUS. Shared memory also counts against a job's memory limit, so a job can be killed
    for lack of memory while the mount still has room.
  figures:
    size_bytes: The mount's size.
    used_bytes: Bytes in use on the mount.
    <<: &leftover_figures
      ended_bytes: Bytes that ended jobs have left, however lately.
      ended_workload: The ended job that left the most, if that is known.
      reapable_bytes: The part of `ended_bytes` that `reap_command` frees now.
      reap_command: That command.
    own_files_bytes: &own_bytes For root, the part of `ended_bytes` that is one job's own data.
    own_files_command: &own_command For root, the command that deletes that data.
    orphaned_bytes: The part of `ended_bytes` that has been unused for `leaks.min_age`.
    overcommitted_bytes: For `sparse`, what the segments can grow by beyond the free space.
    unknown_bytes: Bytes whose user is not yet known. A second incident follows once it is.
    seconds_until_full: Time left at the present pace. Only a warning has it, and only while usage rises steadily.
    limit_bytes: The workload's memory limit for `memory_limit`, or the user's quota for `quota`.
    room_bytes: What is left of that limit.
  causes:
    full:
      means: Usage passed a threshold.
      explained_as: full
      explains: [no_space, bus_error, nccl_system_error, leak_warning]
    sparse:
      means: Sparse segments are being filled, and do not fit in the mount.
      explained_as: full
      only_warns: true
      explains: [bus_error, no_space]
    memory_limit:
      means: The workload will reach its memory limit before the mount is full.
      explained_as: memory_limit
      only_warns: true
      explains: [no_space, bus_error, nccl_system_error, memory_limit]
    quota:
      means: The user will reach their quota before the mount is full.
      explained_as: quota
      explains: [no_space, bus_error, nccl_system_error]
      error: EDQUOT

inodes_low:
  severities: [warning, critical]
  lasts: true
  raised_when: A mount is running out of inodes.
  subject: A shared memory mount is running out of inodes
  catalog: >-
    Each file takes one inode. With none left, creating a segment fails with "No space left on
    device", although df shows free space. df -i shows the inodes.
  figures:
    inodes: The mount's limit on files.
    inodes_used: Files in use.
  causes:
    inodes:
      means: The mount holds too many files.
      explained_as: inodes
      explains: [no_space, nccl_system_error]

ipc_limit:
  severities: [warning, critical]
  lasts: true
  raised_when: A kernel limit is near or reached.
  subject: A kernel limit on shared memory is near or reached
  catalog: >-
    The kernel limits SysV segments, semaphores and queues, and POSIX queues, for all users
    together. At a limit, making another fails with "No space left on device", although df shows
    room. These objects stay after their job is killed. A process has its own limits on open files
    and mappings, and each shared tensor that it keeps counts against them.
  figures:
    used: How much of the resource is in use.
    limit: The kernel's limit on it.
    sysctl: The sysctl that sets the limit.
    owner_uid: The user who has the most.
    <<: *leftover_figures
  causes:
    shm_segments:
      means: There are too many SysV segments.
      calls: &shm_calls (?i)shm|shared? ?mem
      <<: &sysv_limit {explained_as: sysv_limits, error: ENOSPC, explains: [ipc_limit]}
    shm_bytes: {means: All SysV segments together are too large., calls: *shm_calls, <<: *sysv_limit}
    semaphore_sets: {means: There are too many SysV semaphore sets., calls: '(?i)sem', <<: *sysv_limit}
    semaphores: {means: There are too many SysV semaphores., calls: '(?i)sem', <<: *sysv_limit}
    sysv_queues: {means: There are too many SysV message queues., calls: '(?i)msg_?get', <<: *sysv_limit}
    posix_queues:
      means: There are too many POSIX message queues.
      calls: (?i)mq_open|mqueue
      <<: *sysv_limit
      explained_as: queue_limits
    open_files:
      means: A process that shares tensors nears its open-file limit.
      explained_as: open_files
      only_warns: true
      explains: [fd_limit]
    mappings:
      means: A process that shares tensors nears `vm.max_map_count`.
      explained_as: map_count
      only_warns: true
      explains: [map_limit]

undersized:
  severities: [warning]
  lasts: true
  raised_when: A container that uses a GPU, PyTorch or NCCL has the default 64 MiB.
  subject: A container's /dev/shm is too small for its workload
  catalog: >-
    By default a container gets a /dev/shm of 64 MiB, which a DataLoader or two NCCL ranks
    fill. A larger size is only a limit, and costs no memory until it is used.
  figures:
    size_bytes: The mount's size.
  causes:
    default_size:
      means: Nobody gave the container a larger `/dev/shm`.
      explained_as: full
      only_warns: true
      explains: [no_space, bus_error, nccl_system_error]

outgrown:
  severities: [info]
  raised_when: A container has used the room that `grow` gave it.
  subject: A container needed more /dev/shm than its default
  catalog: >-
    This workload would have failed on a node where shmguard does not raise the size. The message
    has the flag that gives it enough anywhere.
  figures:
    default_bytes: The size that the runtime gave the mount.
    size_bytes: The size that shmguard raised it to.
    peak_bytes: The highest usage so far.
  causes:
    default_size: {means: Nobody gave the container a larger `/dev/shm`.}

refused:
  severities: [warning]
  raised_when: The kernel refused a process shared memory. It may have lived.
  subject: The kernel refused a process shared memory
  catalog: >-
    A refused allocation is rolled back, so df can show room before and after it. Most programs
    fail with "No space left on device". Some try another place and go on.
  figures:
    requested_bytes: What the process asked for, if that is known.
    size_bytes: The mount's size.
    used_bytes: Bytes in use on the mount just after.
    <<: *leftover_figures
    own_files_bytes: *own_bytes
    own_files_command: *own_command
  causes:
    allocation:
      means: The mount had no room for what it asked for.
      explained_as: full
      explains: [no_space, nccl_system_error, leak_warning]
    page_fault:
      means: The mount had no free page for a write, and the process handled the SIGBUS.
      explained_as: full
      explains: [bus_error, no_space, leak_warning]
    sysv_limit:
      means: A SysV call met one of the kernel's limits.
      explained_as: sysv_limits
      explains: [ipc_limit]
      error: ENOSPC

sigbus:
  severities: [critical]
  raised_when: A process that used a full mount died of SIGBUS.
  subject: A process died of SIGBUS on a full mount
  catalog: >-
    Setting a segment's size reserves no memory. If the mount is full when a process later writes
    to the segment, the kernel kills that process with SIGBUS ("Bus error").
  figures:
    size_bytes: The mount's size.
    <<: *leftover_figures
    own_files_bytes: *own_bytes
    own_files_command: *own_command
  causes:
    full:
      means: The mount had no free page for a write.
      explained_as: full
      explains: [bus_error, no_space, leak_warning]

oom_kill:
  severities: [critical]
  raised_when: The OOM killer struck at a memory limit that shared memory had filled.
  subject: A process was killed at a memory limit that shared memory had filled
  catalog: >-
    Files in /dev/shm count against the memory limit of the job that wrote them, whatever the
    mount's size. Without swap the kernel cannot reclaim them, so at the limit it kills a process.
    The kill removes no file.
  figures:
    limit_bytes: The memory limit that was reached.
    shared_bytes: How much of it was shared memory, by the kernel's own report.
    left_bytes: Bytes in the workload's files just after the kill, if the mount was still there.
  causes:
    memory_limit:
      means: Shared memory was at least a quarter of the cgroup's memory limit.
      explained_as: memory_limit
      explains: [memory_limit, no_space, leak_warning]

bad_mount:
  severities: [warning, critical]
  lasts: true
  raised_when: A mount is unfit for use, or has an unusual mode.
  subject: /dev/shm is mounted wrongly
  catalog: >-
    /dev/shm must be a writable tmpfs with mode 1777. Nothing may be mounted over it while jobs
    run, because they could no longer open their segments.
  figures:
    mode: The directory's mode in octal, such as `"0755"`.
  causes:
    missing:
      means: The directory does not exist.
      forecast: Expect "No such file or directory".
      explained_as: bad_mount
      explains: [name_missing, nccl_system_error]
    not_tmpfs: {means: It is another type of filesystem.}
    read_only:
      means: It is mounted read-only.
      explained_as: bad_mount
      explains: [permission, nccl_system_error]
      error: EROFS
      forecast: Expect "Read-only file system".
    mode_denies:
      means: Its mode keeps some users from creating or opening segments.
      explained_as: bad_mount
      explains: [permission, nccl_system_error]
      error: EACCES
      forecast: Expect "Permission denied".
    mode_unusual: {means: "Everyone can use it, but its mode is not 1777."}
    mounted_over:
      means: Another mount hides the one that running jobs use.
      explained_as: bad_mount
      explains: [name_missing, nccl_system_error]

leak:
  severities: [warning]
  lasts: true
  raised_when: A user's finished jobs have left segments behind.
  subject: Finished jobs have left shared memory behind
  catalog: >-
    The library that made these segments normally removes them, but does not when its job is
    killed. Nothing has them open and their workload has ended. They use memory until they are
    removed.
  causes:
    workload_ended: {means: The workload that made them has ended.}
    owner_gone: {means: "Their creator was not seen, and their owner has no process left."}

stuck_exit:
  severities: [warning]
  lasts: true
  raised_when: A process that holds shared memory or a GPU does not finish exiting.
  subject: A process holds shared memory or a GPU and does not finish exiting
  catalog: >-
    The process is stuck in its exit handlers or in the kernel, has lost its main thread, or
    outlives its job. What it holds is not freed until it ends. shmguard never stops or kills it.
  figures:
    seconds: How long it has been stuck.
    segments: Segments that it holds.
    gpus: GPUs that it holds.
  causes:
    exit_handlers:
      means: It waits inside `exit()`, usually in a library's destructor.
      <<: &stuck {explained_as: stuck, explains: [stuck_exit]}
    python_exit:
      means: Python waits at its exit for a thread, an `atexit` handler or a child that does no work.
      <<: *stuck
    orphaned_worker: {means: "It is a forked worker whose parent has gone, and does no work.", <<: *stuck}
    zombie_leader: {means: "Its main thread has exited, and other threads still run.", <<: *stuck}
    kernel: {means: "It waits in the kernel, usually in a driver.", <<: *stuck}
    outlives_job: {means: "Its job has ended, and it still runs.", <<: *stuck}

reaped:
  severities: [info]
  raised_when: shmguard removed leftovers.
  subject: shmguard removed leftovers
  catalog: >-
    shmguard removed what a finished job had left (a reap), or what a user had left at a logout
    (the guard's sweep). It removes nothing that is open or mapped, or was used after it was listed.
  causes:
    reap: {means: "`shmguard reap` removed what finished jobs left.", explained_as: reaped}
    own_files: {means: "`reap --own-files` removed what an ended job had made.", explained_as: reaped}
    sweep: {means: The guard cleaned up after a logout., explained_as: reaped}

change_started:
  severities: [info]
  raised_when: shmguard is about to change the node.
  subject: shmguard is about to change the node
  catalog: >-
    The entry with the result has the same SHMGUARD_CHANGE. If there is none, the change was
    interrupted. "shmguard events --names" lists all that it covered.
  causes: &changes
    reap: {means: The removal of what finished jobs left.}
    own_files: {means: The removal of an ended job's own files.}
    sweep: {means: The guard's cleanup after a logout.}
    guard: {means: A change to logind's `RemoveIPC`.}
    fix: {means: "A repair, such as by `shmguard fix`."}
    grow: {means: "`remedies.grow` setting a mount's size."}
    repair: {means: "`remedies.repair` putting a mount's mode back."}
    reclaim: {means: "`remedies.reclaim` removing what ended jobs left."}
    raise_limits: {means: "`remedies.raise_limits` raising a default limit."}

change_failed:
  severities: [warning]
  raised_when: That change failed, or `repair` has given up.
  subject: shmguard could not make a change
  catalog: The message says what was tried, and why it failed.
  causes: *changes

fixed:
  severities: [info]
  raised_when: "`shmguard fix` made a repair, or an interrupted deletion was undone."
  subject: shmguard made a repair
  catalog: The message says what was repaired, and SHMGUARD_REQUESTED_BY says who asked for it.
  causes:
    fix: {means: A repair.}

remedied:
  severities: [info]
  raised_when: A remedy acted.
  subject: shmguard removed a cause of job failures
  catalog: >-
    A remedy that is turned on in shmguard's configuration has acted. The message says what it
    changed. remedies.exclude lists the workloads to leave alone.
  figures:
    default_bytes: For `grow`, the size that the runtime gave the mount.
    size_bytes: For `grow`, the new size.
    mode: For `repair`, the wrong mode in octal.
  causes:
    grow: {means: "A container's default mount was raised, or lowered again for lack of memory."}
    repair: {means: A mount's mode was put back.}
    reclaim: {means: What ended jobs had left was removed., explained_as: reaped}
    raise_limits: {means: A limit was raised from its default.}

would_remedy:
  severities: [info]
  raised_when: A remedy that is off would have acted.
  subject: A remedy that is off would have acted
  catalog: Nothing was changed. The message says what the remedy would have done.
  causes:
    grow: {means: "A workload needed its default mount. `bytes` is the size that it would have got."}
    repair: {means: A mount's mode would have been put back.}
    reclaim: {means: "What an ended job left would have been removed. `bytes` is its size."}
    raise_limits: {means: A default limit that was about to bind would have been raised.}

events_lost:
  severities: [warning]
  raised_when: The kernel's event queue overflowed.
  subject: shmguard missed some file events
  catalog: >-
    Files were created and removed faster than shmguard could read the events. It scans the mounts
    again, but cannot tell who made or removed a segment in that moment.
  causes:
    queue_overflow: {means: Events came faster than shmguard could read them.}
