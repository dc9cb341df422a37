# Cases for `promtool test rules`, with a sample every 15 s. Each names all the alerts that fire at
# a time, so it also shows that the others stay quiet; `tempts` names those it is meant to provoke.
# An alert has its severity after it, if its name has several.
# Series get the prefix shmguard_ (but for `up`), and are laid over a healthy node.
healthy:
  up: 1x600
  build_info{backend="fanotify"}: 1x600
  web_info{scheme="http",port="10077"}: 1x600
  start_time_seconds: -86400x600
  census_timestamp_seconds: 0+15x600
  census_complete: 1x600
  part_up{part="census"}: 1x600
  part_up{part="events"}: 1x600
  blind_spots: 0x600
  guard_state{state="protecting"}: 1x600
  guard_state{state="failed"}: 0x600
  mount_size_bytes: 1e9x600
  mount_used_bytes: 1e8x600
  mount_peak_used_bytes: 1e8x600
  mount_inodes: 1000x600
  mount_inodes_used: 10x600

cases:
  a healthy node:
    at: {0s: [], 1m: [], 1h: []}

  a mount that stays full:
    series:
      mount_used_bytes: 1e8x4 1e9x20
      mount_peak_used_bytes: 1e8x4 1e9x20
      recent_incidents{state="earlier",kind="space_low",role="both",cause="full",scope="host",workload="slurm:1",user="alice"}: 1x30
      recent_incidents{state="active",kind="space_low",role="victim",cause="full",scope="host",workload="slurm:2",user="bob"}: 1x30
      recent_incidents{severity="warning",state="active",kind="space_low",role="victim",cause="full",scope="host",workload="slurm:2",user="bob"}: 1x30
      recent_incidents{state="active",kind="space_low",role="victim",cause="full",scope="host",workload="slurm:3",user="bob"}: 1x30
      recent_incidents{state="active",kind="space_low",role="victim",cause="full",scope="host",workload="slurm:4",user="bob"}: 1x30
      recent_incidents{state="active",kind="space_low",role="victim",cause="full",scope="host",workload="slurm:5",user="bob"}: 1x30
      recent_incidents{state="active",kind="space_low",role="both",cause="full",scope="host",workload="slurm:9",user="carol"}: 1x30
      recent_incidents{state="earlier",kind="space_low",role="victim",cause="full",scope="host",workload="slurm:9",user="carol"}: 1x30
      recent_incidents{state="active",kind="space_low",role="both",cause="memory_limit",scope="host",workload="slurm:6",user="dave"}: 1x30
      recent_incidents{state="active",kind="space_low",role="both",cause="full",scope="slurm:7",workload="slurm:7",user="erin"}: 1x30
    at: {1m: [], 90s: [ShmFull critical], 5m: [ShmFull critical]}
    summary: /dev/shm (host) on gpu1:9999 is 100% full
    description: |-
      Caused by: slurm:9 user carol
      Hit: slurm:2 user bob
      Hit: slurm:3 user bob
      Hit: slurm:4 user bob, and others
    labels: {mount: /dev/shm, scope: host, kind: space_low}
  a full mount is one alert, while it lasts and after:
    series:
      mount_used_bytes: 1e9x60 1e8x60
      mount_peak_used_bytes: 1e9x80 1e8x40
      conditions{kind="space_low",severity="critical"}: 1x60 0x60
    at: {14m: [ShmFull critical], 17m: [], 19m: [], 22m: []}
  another mount that is short beside a full one:
    series: {mount_used_bytes: 1e9x60, 'conditions{kind="space_low",severity="warning"}': 2x60}
    at: {14m: [ShmFull critical, ShmFull warning]}
  a job near its memory limit, after another's shortage has passed:
    series:
      conditions{kind="space_low",severity="warning"}: 1x60
      recent_incidents{meaning="It nears its limit.",state="active",kind="space_low",role="both",cause="memory_limit",scope="host",workload="slurm:6",user="dave"}: 1x60
      recent_incidents{state="latest",kind="space_low",role="both",cause="full",scope="host",workload="slurm:1",user="alice"}: 1x60
    at: {10m: [ShmFull warning]}
    summary: Shared memory on gpu1:9999 has been short of room for 10 minutes
    description: "Caused by: slurm:6 user dave. It nears its limit."
    labels: {kind: space_low}
  a burst that one scrape sees:
    series:
      mount_used_bytes: 1e8x4 96e7 1e8x20
      mount_peak_used_bytes: 1e8x4 96e7x20
      mount_time_to_full_seconds: _x5 1 stale
    at: {75s: [], 90s: [], 3m: []}
    tempts: [ShmFull critical, ShmFullSoon, ShmFull warning]
  a job that loads its data at the start:
    series:
      mount_used_bytes: 0x20 25e7 5e8 75e7+1000x40
      mount_time_to_full_seconds: _x21 45 30 15 stale
    at: {330s: [], 345s: [], 6m: [], 7m: [], 8m: [], 9m: [], 10m: []}
    tempts: [ShmFullSoon]
  a loader that fills and empties its queue:
    series:
      mount_used_bytes: 7e8 72e7 7e8 72e7 7e8 72e7 7e8 72e7 7e8 72e7 7e8 72e7 7e8 72e7 7e8 72e7
      mount_time_to_full_seconds: 5x15
    at: {1m: [], 2m: [], 3m: [], 225s: []}
    tempts: [ShmFullSoon]
  a mount without limits:
    series: {mount_size_bytes: 0x100, mount_inodes: 0x100, 'mount_state_bytes{state="orphaned"}': 1e7x100}
    at: {20m: []}
    tempts: [ShmFull critical, ShmInodesFull critical, ShmLeak]
  a fill that takes two minutes:
    series:
      mount_used_bytes: 0+125e6x8
      mount_time_to_full_seconds: 120-15x8
      workload_bytes{workload="slurm:7"}: 734003200x8
      workload_bytes{workload="slurm:8"}: 4096x8
      workload_bytes{workload="slurm:9"}: 9e9x8
      mount_size_bytes{scope="slurm:9"}: 9e10x8
    description: "Largest user: slurm:7, with 700MiB"
    at: {1m: [], 90s: [ShmFullSoon]}
    summary: /dev/shm (host) on gpu1:9999 is full in 30s at this pace
    labels: {mount: /dev/shm, scope: host}
  a fill that takes half an hour:
    series: {mount_used_bytes: 0+8e6x120}
    at: {15m: [], 22m: [ShmFullSoon]}
  a fill between two scrapes:
    series:
      mount_peak_used_bytes: 1e8x3 1e9x19 1e8x20
      recent_incidents{state="earlier",kind="space_low",role="both",cause="full",scope="host",workload="slurm:1",user="alice"}: 1x30
      recent_incidents{state="latest",kind="space_low",role="both",cause="full",scope="host",workload="slurm:2",user="bob"}: 1x30
    at: {75s: [ShmFull warning], 7m: []}
    summary: /dev/shm (host) on gpu1:9999 ran full in the last 5 minutes
    description: "Caused by: slurm:2 user bob"
    labels: {mount: /dev/shm, scope: host, kind: space_low, cause: full}
  no inodes left:
    series: {mount_inodes_used: 900x7 1000x20}
    at: {1m: [], 135s: [ShmInodesFull critical]}
    tempts: [ShmInodesFull critical]
  a mount that stays out of inodes is one alert:
    series: {mount_inodes_used: 1000x60, 'conditions{kind="inodes_low",severity="critical"}': 1x60}
    at: {14m: [ShmInodesFull critical]}

  a job that died of a refusal:
    series:
      jobs_lost_total{fault="space"}: 0x3 1x100
      recent_incidents{state="latest",kind="job_lost",fault="space",role="victim",workload="slurm:7",user="alice"}: _x4 1x60
      recent_incidents{state="latest",kind="job_lost",fault="space",role="culprit",workload="slurm:8",user="bob"}: _x4 1x60
      recent_incidents{state="latest",kind="sigbus",fault="space",role="victim",workload="slurm:7",user="alice"}: _x4 1x60
      recent_incidents{state="latest",kind="job_lost",fault="purge",role="victim",user="carol"}: 1x60
      recent_incidents{state="latest",kind="refused",fault="space",role="both",user="dave"}: 1x60
    at: {45s: [], 1m: [ShmJobLost], 17m: []}
    summary: "A job on gpu1:9999, or one of its processes, died of shared memory (fault: space)"
    description: "Caused by: slurm:8 user bob\nHit: slurm:7 user alice"
    labels: {fault: space}
  a job lost before the first scrape:
    series: {start_time_seconds: -60x100, 'jobs_lost_total{fault="purge"}': 1x100}
    at: {0s: [ShmJobLost], 16m: []}
  a program that was refused, fell back and lived:
    series: {'incidents_total{kind="refused",severity="warning"}': 0+1x20, 'jobs_lost_total{fault="space"}': 3x20}
    at: {4m: []}
    tempts: [ShmJobLost]
  a job lost to a purge, just after another's SIGBUS:
    series: {'incidents_total{kind="sigbus",severity="critical"}': 0x3 1x20, 'jobs_lost_total{fault="purge"}': 0x3 1x20}
    at: {2m: [ShmJobLost, ShmJobLost]}
  a job that died of SIGBUS pages once:
    series: {'incidents_total{kind="sigbus",severity="critical"}': 0x3 1x20, 'jobs_lost_total{fault="space"}': 0x3 1x20}
    at: {2m: [ShmJobLost]}

  the first purge of an old daemon:
    series:
      incidents_total{kind="ipc_purge",severity="critical"}: 0x3 1x100
      recent_incidents{state="latest",kind="ipc_purge",severity="critical",role="victim",workload="slurm:7",user="alice"}: _x4 1x60
      recent_incidents{state="latest",kind="ipc_purge",severity="critical",role="culprit",meaning="logind did."}: _x4 1x60
      recent_incidents{kind="leak",role="culprit",user="bob"}: 1x60
      recent_incidents{instance="gpu2",kind="ipc_purge",severity="critical",role="victim",user="carol"}: 1x60
    description: "Cause: logind did.\nHit: slurm:7 user alice"
    at: {45s: [], 1m: [ShmPurged], 17m: []}
    summary: systemd removed a running job's shared memory on gpu1:9999
    labels: {kind: ipc_purge}
  a purge before the first scrape:
    series: {start_time_seconds: -60x100, 'incidents_total{kind="ipc_purge",severity="critical"}': 1x100}
    at: {0s: [ShmPurged], 10m: [ShmPurged], 16m: []}
  a purge right after a restart, which ends on the same count:
    series: {start_time_seconds: -86400x7 110x100, 'incidents_total{kind="ipc_purge",severity="critical"}': 1x100}
    at: {1m: [], 2m: [ShmPurged], 20m: []}
  the same on a node whose clock is an hour behind:
    series: {start_time_seconds: -86400x7 -3490x100, 'incidents_total{kind="ipc_purge",severity="critical"}': 1x100}
    at: {1m: [], 2m: [ShmPurged], 20m: []}
  a restart with nothing after it:
    series: {start_time_seconds: -86400x7 110x100, 'incidents_total{kind="ipc_purge",severity="critical"}': 3x7 0x100}
    at: {2m: [], 5m: []}
    tempts: [ShmPurged]
  old incidents that a new Prometheus finds:
    series:
      incidents_total{kind="ipc_purge",severity="critical"}: 2x20
      incidents_total{kind="sigbus",severity="critical"}: 2x20
      incidents_total{kind="oom_kill",severity="critical"}: 2x20
      incidents_total{kind="foreign_unlink",severity="warning"}: 2x20
      incidents_total{kind="undersized",severity="warning"}: 2x20
      incidents_total{kind="events_lost",severity="warning"}: 2x20
    at: {0s: [], 4m: []}
    tempts: [ShmPurged, ShmJobLost, ShmForeignUnlink, ShmUndersized, ShmguardBlind info]
  a purge that hit no job, and one that was prevented:
    series:
      incidents_total{kind="ipc_purge",severity="info"}: 0+1x20
      incidents_total{kind="purge_prevented",severity="info"}: 0+1x20
    at: {4m: []}
    tempts: [ShmPurged]
  the first incident of each other kind, before the first scrape:
    series:
      start_time_seconds: -5x20
      incidents_total{kind="sigbus",severity="critical"}: 1x20
      incidents_total{kind="foreign_unlink",severity="warning"}: 1x20
      incidents_total{kind="undersized",severity="warning"}: 1x20
      incidents_total{kind="events_lost",severity="warning"}: 1x20
    at: {0s: [ShmJobLost, ShmForeignUnlink, ShmUndersized, ShmguardBlind info]}
  an OOM kill by shared memory:
    series: {'incidents_total{kind="oom_kill",severity="critical"}': 0x3 1x100}
    at: {30s: [], 1m: [ShmJobLost], 20m: []}
    summary: "A job on gpu1:9999, or one of its processes, died of shared memory (fault: memory_limit)"
    labels: {fault: memory_limit}

  faults that last:
    series:
      conditions{kind="space_low",severity="warning"}: 1x19 0x40
      conditions{kind="space_low",severity="critical"}: 0x19 1x40
      conditions{kind="inodes_low",severity="warning"}: 1x60
      conditions{kind="exposed",severity="warning"}: 2x60
      conditions{kind="bad_mount",severity="warning"}: 1x60
      conditions{kind="undersized",severity="warning"}: 1x60
      conditions{kind="stuck_exit",severity="warning"}: 1x60
    at:
      10m: [ShmFull warning, ShmInodesFull warning, ShmExposed warning, ShmMountBroken warning, ShmUndersized, ShmStuckExit]
  faults that pass:
    series:
      conditions{kind="space_low",severity="warning"}: 1x20 0x40
      conditions{kind="inodes_low",severity="warning"}: 1x20 0x40
      conditions{kind="exposed",severity="warning"}: 1x2 0x60
      conditions{kind="bad_mount",severity="warning"}: 1x8 0x60
      conditions{kind="bad_mount",severity="critical"}: 1 0x60
      conditions{kind="stuck_exit",severity="warning"}: 1x2 0x60
      guard_state{state="failed"}: 1x2 0x60
    at: {0s: [], 30s: [], 2m: [], 5m: [], 11m: []}
    tempts:
      [ShmFull warning, ShmInodesFull warning, ShmExposed warning, ShmMountBroken warning, ShmMountBroken critical, ShmStuckExit, ShmExposed critical]
  a guard that failed:
    series: {'guard_state{state="failed"}': 1x20, 'conditions{kind="exposed",severity="critical"}': 1x20}
    at: {1m: [ShmExposed critical]}
  a job that a failed guard leaves exposed:
    series: {'guard_state{state="failed"}': 1x20, 'conditions{kind="exposed",severity="warning"}': 1x20}
    at: {2m: [ShmExposed critical]}
  a guard whose logind does not answer:
    series: {'guard_state{state="unknown"}': 1x20}
    at: {1m: [ShmExposed critical]}
  a read-only mount:
    series:
      conditions{kind="bad_mount",severity="critical"}: 1x30
      conditions{kind="bad_mount",severity="warning"}: 1x30
      recent_incidents{state="active",kind="bad_mount",severity="critical",cause="read_only",role="culprit",meaning="It is read-only."}: 1x30
      recent_incidents{state="latest",kind="bad_mount",severity="critical",cause="missing",role="culprit",meaning="It is missing."}: 1x30
    at: {15s: [ShmMountBroken critical], 6m: [ShmMountBroken critical]}
    summary: Jobs on gpu1:9999 cannot use the node's /dev/shm
    description: "Cause: It is read-only."
    labels: {kind: bad_mount}
  a node that a hook has drained, until it is back:
    series: {node_drained: 1x20 0x20}
    at: {30s: [], 1m: [ShmNodeDrained], 5m: [ShmNodeDrained], 6m: []}
  a node that is back within a minute:
    series: {node_drained: 1x2 0x20}
    at: {30s: [], 2m: []}
    tempts: [ShmNodeDrained]

  SysV segments at the kernel's limit:
    series: {'conditions{kind="ipc_limit",severity="critical"}': 1x20}
    at: {15s: [ShmIpcExhausted critical]}
  one limit reached, and another near:
    series: {'conditions{kind="ipc_limit",severity="critical"}': 1x60, 'conditions{kind="ipc_limit",severity="warning"}': 1x60}
    at: {11m: [ShmIpcExhausted critical]}
  SysV segments that stay near the limit:
    series: {'conditions{kind="ipc_limit",severity="warning"}': 1x100}
    at: {9m: [], 10m: [ShmIpcExhausted warning]}
    tempts: [ShmIpcExhausted critical]
  a job that briefly uses many SysV segments:
    series: {'conditions{kind="ipc_limit",severity="warning"}': 1x8 0x100}
    at: {11m: []}
    tempts: [ShmIpcExhausted warning]

  a few orphaned semaphores:
    series:
      mount_state_bytes{state="orphaned"}: 12288x200
      ipc_orphaned_bytes: 4096x200
      conditions{kind="leak",severity="warning"}: 2x200
    at: {45m: []}
    tempts: [ShmLeak]
  orphans in a fifth of a mount:
    series: {'mount_state_bytes{state="orphaned"}': 209715200x100}
    at: {10m: [], 15m: [ShmLeak]}
    summary: Ended jobs left 200MiB in /dev/shm on gpu1:9999
    labels: {mount: /dev/shm, scope: host, kind: leak}
  gigabytes of orphans on a huge mount:
    series: {mount_size_bytes: 1e12x100, 'mount_state_bytes{state="orphaned"}': 2e9x100}
    at: {15m: [ShmLeak]}
  a leak past both limits is one alert:
    series: {mount_size_bytes: 4e9x100, 'mount_state_bytes{state="orphaned"}': 2e9x100}
    at: {15m: [ShmLeak]}
  orphaned SysV segments:
    series: {ipc_orphaned_bytes: 2147483648x100}
    at: {15m: [ShmLeak]}
    summary: Ended jobs left 2GiB in SysV shared memory on gpu1:9999
    labels: {mount: SysV shared memory, kind: leak}

  a daemon that stays down, under any job name and port:
    series: {up: 1x3 0x600, 'build_info{backend="fanotify"}': 1x3 stale}
    at: {3m: [], 4m: [ShmguardDown], 2h: [ShmguardDown]}
  no daemon is scraped at all:
    series: {up: _, 'build_info{backend="fanotify"}': _}
    at: {9m: [], 10m: [ShmguardDown]}
  a daemon that never answered:
    series: {'up{job="monitoring/shmguard",instance="gpu2"}': 0x20}
    at: {3m: [ShmguardDown]}
  one that never answered on shmguard's port:
    series: {'up{job="gpus",instance="gpu2:10077"}': 0x20}
    at: {3m: [ShmguardDown]}
  a restart:
    series: {up: 1x3 0x3 1x60, 'build_info{backend="fanotify"}': 1x3 stale _x3 1x60}
    at: {90s: [], 5m: [], 12m: []}
    tempts: [ShmguardDown]
  another exporter of the same job is down:
    series: {'up{job="nodes",instance="gpu1:9100"}': 0x60}
    at: {10m: []}
    tempts: [ShmguardDown]
  a configuration that stays rejected:
    series: {config_last_reload_successful: 0x60}
    at: {4m: [], 5m: [ShmguardConfigRejected]}
  a typo that is soon corrected:
    series: {config_last_reload_successful: 0x8 1x60}
    at: {2m: [], 6m: []}
    tempts: [ShmguardConfigRejected]
  a failing part:
    series: {'part_up{part="events"}': 0x60}
    at: {5m: [ShmguardBlind warning]}
  a failing part is also a blind spot:
    series: {'part_up{part="events"}': 0x200, blind_spots: 1x200}
    at: {31m: [ShmguardBlind warning]}
  an incomplete census:
    series: {census_complete: 0x60}
    at: {5m: [ShmguardBlind warning]}
  a census that hangs:
    series: {census_timestamp_seconds: 0x100}
    at: {14m: [], 21m: [ShmguardBlind warning]}
  a census that never ended:
    series: {census_timestamp_seconds: _, census_complete: _}
    at: {5m: [ShmguardBlind warning]}
  one incomplete census:
    series: {census_complete: 0x3 1x200, blind_spots: 1x3 0x200}
    at: {30s: [], 6m: [], 31m: []}
    tempts: [ShmguardBlind warning, ShmguardBlind info]
  a kernel without fanotify:
    series: {blind_spots: 1x200}
    at: {30m: [ShmguardBlind info]}

  the link of a pod, whose instance has no port, with TLS:
    series:
      conditions{instance="gpu2",kind="stuck_exit"}: 1x20
      web_info{instance="gpu2",scheme="https",port="10078"}: 1x20
    at: {1m: [ShmStuckExit]}
    summary: &stuck A process on gpu2 cannot finish exiting, and pins shared memory or a GPU
    labels: {instance: gpu2, kind: stuck_exit}
    runbook: https://gpu2:10078/runbook
  a site's own link wins:
    series:
      conditions{instance="gpu2",kind="stuck_exit"}: 1x20
      web_info{instance="gpu2",scheme="https",port="10078"}: 1x20
      shmguard:runbook{url="https://wiki.example.org/shm"}: 1x20
    at: {1m: [ShmStuckExit]}
    summary: *stuck
    labels: {instance: gpu2, kind: stuck_exit}
    runbook: https://wiki.example.org/shm
