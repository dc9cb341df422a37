# Prometheus rules for shmguard. They work under any job name, and suit a scrape every 10 to 15 s.
# critical: jobs fail now, or nothing protects them. warning: look today. info: for the record.
# One fault has one name. A rule that reads ALERTS comes after the graver rule that it gives way to.
# The alerts link to the runbook at the `url` of shmguard:runbook, if you record that (see
# monitoring.md), and else to the copy that the node's daemon serves.
groups:
  # A tmpfs fills in seconds, so these do not wait for the global evaluation interval.
  - name: shmguard-space
    interval: 5s
    rules:
      - alert: ShmFull
        expr: |
          label_replace(
            shmguard_mount_used_bytes / (shmguard_mount_size_bytes > 0) >= 0.95,
            "kind", "space_low", "", ""
          )
        for: 15s # more than one scrape, so that a passing burst pages nobody
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }} ({{ $labels.scope }}) on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          # The parties to the fault that stands, or else to the latest. The expression's labels say
          # which fault. Each party comes once, the culprit first, in four lines at most.
          description: &who |-
            {{- $which := printf "kind=%q" $labels.kind }}
            {{- if $labels.fault }}
              {{- $which = printf "kind=~'job_lost|sigbus|oom_kill',fault=%q" $labels.fault }}
            {{- else if $labels.mount }}
              {{- $which = printf "%s,scope=%q,cause!~'sparse|memory_limit|quota'" $which $labels.scope }}
            {{- else if $labels.severity }}
              {{- $which = printf "%s,severity=%q" $which $labels.severity }}
            {{- end }}
            {{- $all := printf "shmguard_recent_incidents{job=%q,instance=%q,%s" $labels.job $labels.instance $which }}
            {{- $now := printf "%s,state!='earlier'" $all }}
            {{- if printf "%s,state='active'}" $all | query }}{{ $now = printf "%s,state='active'" $all }}{{ end }}
            {{- $parties := printf "topk by (user, workload) (1, %[1]s,role!='victim',user!=''}) or on (user, workload) topk by (user, workload) (1, %[1]s,role='victim'}) or topk by (cause) (1, %[1]s,role!='victim',user=''})" $now | query }}
            {{- range $line, $party := $parties | sortByLabel "workload" | sortByLabel "role" }}
              {{- if lt $line 4 }}{{ with .Labels }}
                {{- if $line }}{{ "\n" }}{{ end }}
                {{- if eq .role "victim" }}{{ if eq .kind "exposed" }}At risk{{ else }}Hit{{ end }}
                {{- else if or .user .workload }}Caused by{{ if and $labels.fault (eq .role "both") }}, and hit{{ end }}
                {{- else }}Cause{{ end }}:
                {{- with .workload }} {{ . }}{{ end }}{{ with .workload_name }} ({{ . }}){{ end }}
                {{- with .user }} user {{ . }}{{ end }}{{ with .image }} image {{ . }}{{ end }}
                {{- if ne .role "victim" }}
                  {{- if not (or .user .workload) }} {{ if $labels.mount }}not yet known{{ else }}{{ or .meaning "not seen" }}{{ end }}
                  {{- else if and .meaning (not $labels.mount) }}. {{ .meaning }}{{ end }}
                {{- end }}
                {{- if and (eq $line 3) (gt (len $parties) 4) }}, and others{{ end }}
              {{- end }}{{ end }}
            {{- end }}
          action: Run `sudo shmguard status` on the node. It shows who holds the space, and how to free or enlarge it. Do not rm a segment that is in use.
          runbook: &full '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmfull'

      # A job that dies of a full mount takes its segments with it, often before the next scrape.
      - alert: ShmFull
        expr: |
          label_replace(
            shmguard_mount_peak_used_bytes / (shmguard_mount_size_bytes > 0) >= 0.99
            unless max_over_time(shmguard_mount_used_bytes[1m]) / shmguard_mount_size_bytes >= 0.95,
            "kind", "space_low", "", ""
          )
          unless on (job, instance, mount, scope)
            last_over_time(ALERTS{alertname="ShmFull", severity="critical", alertstate="firing"}[6m])
        for: 15s
        labels: {severity: warning, cause: full}
        annotations:
          summary: "{{ $labels.mount }} ({{ $labels.scope }}) on {{ $labels.instance }} ran full in the last 5 minutes"
          description: *who
          action: Run `sudo shmguard events --kind space_low --since 1h` on the node for the size to give the mount.
          runbook: *full

      # The node's own thresholds, or a memory limit or quota about to bind. Each mount that pages
      # accounts for one of these conditions.
      - alert: ShmFull
        expr: |
          sum without (severity) (shmguard_conditions{kind="space_low"}) > 0
          unless sum without (severity) (shmguard_conditions{kind="space_low"})
            <= on (job, instance) group_left ()
            count by (job, instance) (ALERTS{alertname="ShmFull", severity="critical", alertstate="firing"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shared memory on {{ $labels.instance }} has been short of room for 10 minutes"
          description: *who
          action: Run `sudo shmguard status` on the node. It says whether the mount, a memory limit or a quota is short, and what to raise.
          runbook: *full

      # The time until full, of a mount that has been growing for minutes and still is.
      - record: shmguard:slow_fill:seconds
        expr: |
          (shmguard_mount_size_bytes - shmguard_mount_used_bytes)
            / (deriv(shmguard_mount_used_bytes[5m]) > 0) < 900
          and shmguard_mount_used_bytes / (shmguard_mount_size_bytes > 0) > 0.6
          and predict_linear(shmguard_mount_used_bytes[1m], 1800) > shmguard_mount_size_bytes

      # Most jobs begin with a steep rise, so a pace alone means nothing on a mount with room. The
      # trend keeps out a loader that fills and empties its queue. One step up looks like a slow
      # fill for a minute, so that must have lasted longer.
      - alert: ShmFullSoon
        expr: |
          (
            shmguard_mount_time_to_full_seconds < 60
              and predict_linear(shmguard_mount_used_bytes[1m], 60) > shmguard_mount_size_bytes
            or shmguard:slow_fill:seconds
              and shmguard:slow_fill:seconds offset 50s and shmguard:slow_fill:seconds offset 105s
          )
          and shmguard_mount_used_bytes / (shmguard_mount_size_bytes > 0) > 0.6 < 0.95
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }} ({{ $labels.scope }}) on {{ $labels.instance }} is full in {{ $value | printf \"%.0f\" | humanizeDuration }} at this pace"
          # There may be no incident yet, and an earlier one is not about this fill.
          description: |-
            {{- if ne $labels.scope "host" }}Caused by: {{ $labels.scope }}
            {{- else }}{{ range printf "topk(1, shmguard_workload_bytes{job=%[1]q,instance=%[2]q,workload!='other'} unless on (workload) label_replace(shmguard_mount_size_bytes{job=%[1]q,instance=%[2]q}, 'workload', '$1', 'scope', '(.*)'))" $labels.job $labels.instance | query -}}
              Largest user: {{ .Labels.workload }}, with {{ humanize1024 .Value }}B
            {{- end }}{{ end }}
          action: Run `sudo shmguard top` on the node to see who grows, and enlarge the mount.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmfullsoon'

      - alert: ShmInodesFull
        expr: |
          label_replace(
            shmguard_mount_inodes_used / (shmguard_mount_inodes > 0) >= 0.95,
            "kind", "inodes_low", "", ""
          )
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }} ({{ $labels.scope }}) on {{ $labels.instance }} has used {{ $value | humanizePercentage }} of its inodes"
          description: *who
          action: &reap Run `sudo shmguard status` on the node. It names the owners. `sudo shmguard reap --now --apply` removes the files of finished jobs.
          runbook: &inodes '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shminodesfull'

      - alert: ShmInodesFull
        expr: |
          sum without (severity) (shmguard_conditions{kind="inodes_low"}) > 0
          unless sum without (severity) (shmguard_conditions{kind="inodes_low"})
            <= on (job, instance) group_left ()
            count by (job, instance) (ALERTS{alertname="ShmInodesFull", severity="critical", alertstate="firing"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A /dev/shm on {{ $labels.instance }} has been short of inodes for 10 minutes"
          description: *who
          action: *reap
          runbook: *inodes

  - name: shmguard-incidents
    interval: 15s
    rules:
      # Where each daemon serves the runbook. A pod's `instance` is its node's name, with no port.
      - record: shmguard:runbook:served
        expr: |
          label_replace(
            label_join(
              label_replace(
                label_join(shmguard_web_info, "url", ":", "instance", "port"),
                "url", "$1", "instance", "(.*:[0-9]+)"
              ),
              "url", "://", "scheme", "url"
            ),
            "url", "$1/runbook", "url", "(.*)"
          )

      # increase() misses what was counted before the first scrape, and a restart that ends on the
      # same count. All that a young daemon has counted is recent. changes() finds a restart even
      # where the node's clock is off.
      - record: shmguard:incidents:recent
        expr: |
          (
            shmguard_incidents_total > 0
            and ignoring (kind, severity) (
              time() - shmguard_start_time_seconds < 900
              or changes(shmguard_start_time_seconds[15m]) > 0
            )
          )
          or increase(shmguard_incidents_total[15m]) > 0

      # A death by a signal pages at once, and not again when the job ends of it.
      - alert: ShmJobLost
        expr: |
          group without (kind, severity) (
            shmguard_jobs_lost_total > 0
            and ignoring (fault) (
              time() - shmguard_start_time_seconds < 900
              or changes(shmguard_start_time_seconds[15m]) > 0
            )
            or increase(shmguard_jobs_lost_total[15m]) > 0
            or label_replace(shmguard:incidents:recent{kind="sigbus"}, "fault", "space", "", "")
            or label_replace(shmguard:incidents:recent{kind="oom_kill"}, "fault", "memory_limit", "", "")
          )
        labels: {severity: critical}
        annotations:
          summary: "A job on {{ $labels.instance }}, or one of its processes, died of shared memory (fault: {{ $labels.fault }})"
          description: *who
          action: Run `sudo shmguard events --since 1h` on the node for the incident and its fix. Then start the job again.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmjoblost'

      # Only a warning, because some jobs run on. One that fails pages as ShmJobLost.
      - alert: ShmPurged
        expr: shmguard:incidents:recent{kind="ipc_purge", severity="critical"}
        labels: {severity: warning}
        annotations:
          summary: "systemd removed a running job's shared memory on {{ $labels.instance }}"
          description: *who
          action: Run `sudo shmguard guard on` on the node. If PID 1 did it when a unit stopped, give that unit a user of its own instead. Leave the job alone while it runs.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmpurged'

      - alert: ShmForeignUnlink
        expr: shmguard:incidents:recent{kind="foreign_unlink"}
        labels: {severity: warning}
        annotations:
          summary: "Another process removed a running job's shared memory on {{ $labels.instance }}"
          description: *who
          action: Run `sudo shmguard events --kind foreign_unlink` on the node to find the script, and put `shmguard reap --apply` in place of its rm.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmforeignunlink'

      # The incident too, because such a container seldom lives long.
      - alert: ShmUndersized
        expr: shmguard_conditions{kind="undersized"} > 0 or shmguard:incidents:recent{kind="undersized"}
        labels: {severity: warning}
        annotations:
          summary: "A GPU container on {{ $labels.instance }} has the default 64 MiB of /dev/shm"
          description: *who
          action: Start the container with --shm-size=8g, or give the pod a memory emptyDir at /dev/shm. To have that done for all, set remedies.grow.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmundersized'

  - name: shmguard-conditions
    interval: 15s
    rules:
      - alert: ShmIpcExhausted
        expr: shmguard_conditions{kind="ipc_limit", severity="critical"} > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "SysV objects or POSIX queues on {{ $labels.instance }} are at a kernel limit"
          description: *who
          action: &raise Run `sudo shmguard status` on the node. It names the owners, the sysctl to raise, and what ended jobs have left.
          runbook: &ipc '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmipcexhausted'

      - alert: ShmIpcExhausted
        expr: |
          shmguard_conditions{kind="ipc_limit", severity="warning"} > 0
          unless on (job, instance) ALERTS{alertname="ShmIpcExhausted", severity="critical", alertstate="firing"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A kernel limit on shared memory has been near on {{ $labels.instance }} for 10 minutes"
          description: *who
          action: *raise
          runbook: *ipc

      - alert: ShmExposed
        expr: label_replace(shmguard_guard_state{state=~"failed|unknown"} == 1, "kind", "exposed", "", "")
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The guard on {{ $labels.instance }} may not protect jobs from logouts: its state is {{ $labels.state }}"
          description: *who
          action: Run `sudo shmguard guard status` on the node, and remove the cause that it gives. Do not restart logind.
          runbook: &exposed '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmexposed'

      - alert: ShmExposed
        expr: |
          shmguard_conditions{kind="exposed", severity="warning"} > 0
          unless on (job, instance) ALERTS{alertname="ShmExposed", severity="critical", alertstate="firing"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "systemd can remove a running job's shared memory on {{ $labels.instance }}"
          description: *who
          action: Run `sudo shmguard guard on` on the node, or for a cause other than a logout `sudo shmguard check`. Do not log in as the job's user.
          runbook: *exposed

      - alert: ShmMountBroken
        expr: shmguard_conditions{kind="bad_mount", severity="critical"} > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "Jobs on {{ $labels.instance }} cannot use the node's /dev/shm"
          description: *who
          action: Run `sudo shmguard check` on the node. It prints the command that repairs the mount.
          runbook: &broken '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmmountbroken'

      - alert: ShmMountBroken
        expr: |
          shmguard_conditions{kind="bad_mount", severity="warning"} > 0
          unless on (job, instance) ALERTS{alertname="ShmMountBroken", severity="critical", alertstate="firing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A /dev/shm on {{ $labels.instance }} is mounted wrongly"
          description: *who
          action: Run `sudo shmguard status` on the node. It names the mount and its repair.
          runbook: *broken

      - alert: ShmNodeDrained
        expr: shmguard_node_drained == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A shmguard hook has drained {{ $labels.instance }}, so it takes no jobs"
          action: Run `sinfo -R -o '%N %E'` for the reason, and `sudo shmguard check` on the node for the fix. The node resumes by itself once it is fit.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmnodedrained'

      # By size, because nearly every crash leaves a few semaphores: 1 GiB, or a tenth of the mount.
      - alert: ShmLeak
        expr: |
          label_replace(
            sum without (state) (shmguard_mount_state_bytes{state="orphaned"}) > 2^30
            or sum without (state) (shmguard_mount_state_bytes{state="orphaned"}) > 2^20
              > (shmguard_mount_size_bytes > 0) / 10
            or label_replace(shmguard_ipc_orphaned_bytes > 2^30, "mount", "SysV shared memory", "", ""),
            "kind", "leak", "", ""
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Ended jobs left {{ $value | humanize1024 }}B in {{ $labels.mount }} on {{ $labels.instance }}"
          description: *who
          action: Run `sudo shmguard reap` on the node. It lists the leftovers, which `--apply` removes.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmleak'

      # The daemon has already waited for stuck_exit.after.
      - alert: ShmStuckExit
        expr: shmguard_conditions{kind="stuck_exit"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A process on {{ $labels.instance }} cannot finish exiting, and pins shared memory or a GPU"
          description: *who
          action: Run `sudo shmguard events --kind stuck_exit` on the node. It gives the pid, and says whether kill -9 can end it.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmstuckexit'

  - name: shmguard-daemon
    interval: 30s
    rules:
      # A target is shmguard's if it served these metrics lately, or was found down since. One that
      # has never answered can only be told by its job's name or its port.
      - alert: ShmguardDown
        expr: |
          up == 0 and on (job, instance) (
            last_over_time(shmguard_build_info[1h])
            or ALERTS{alertname="ShmguardDown"}
            or up{job=~".*shmguard.*"}
            or up{instance=~".*:10077"}
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "shmguard on {{ $labels.instance }} does not answer"
          action: Run `systemctl status shmguard` on the node. If it runs, see the error on Prometheus's targets page.
          runbook: &down '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmguarddown'

      - alert: ShmguardDown
        expr: absent(shmguard_build_info) unless on () ALERTS{alertname="ShmguardDown", instance!="all"}
        for: 10m
        labels: {severity: warning, instance: all}
        annotations:
          summary: "Prometheus gets no metrics from any shmguard"
          action: Look for shmguard's job on Prometheus's targets page. If it is not there, add the scrape config, or the labels that select the PodMonitor.
          runbook: *down

      # The wait leaves time to correct a typo and reload again.
      - alert: ShmguardConfigRejected
        expr: shmguard_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "shmguard on {{ $labels.instance }} rejected its configuration, and runs on older settings"
          action: Run `sudo shmguard config` on the node, correct the line that it prints, and reload.
          runbook: '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmguardconfigrejected'

      - alert: ShmguardBlind
        expr: |
          min without (part) (shmguard_part_up) == 0
          or shmguard_census_complete == 0
          or time() - (shmguard_census_timestamp_seconds or shmguard_start_time_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "shmguard on {{ $labels.instance }} has a failing part, or no recent and complete census"
          action: &look Run `sudo shmguard status` on the node. It says what it cannot see, and why.
          runbook: &blind '{{ with or (printf "shmguard:runbook or on () shmguard:runbook:served{instance=%q}" $labels.instance | query) (query "topk(1, shmguard:runbook:served)") }}{{ first . | label "url" }}{{ else }}/usr/share/doc/shmguard/docs/runbook.md{{ end }}#shmguardblind'

      # Only info: on an older kernel this is for good.
      - alert: ShmguardBlind
        expr: |
          shmguard_blind_spots > 0
          unless on (job, instance) ALERTS{alertname="ShmguardBlind", severity="warning", alertstate="firing"}
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "shmguard on {{ $labels.instance }} cannot see everything"
          action: *look
          runbook: *blind

      - alert: ShmguardBlind
        expr: |
          shmguard:incidents:recent{kind="events_lost"}
          unless on (job, instance) ALERTS{alertname="ShmguardBlind", severity="warning", alertstate="firing"}
        labels: {severity: info, kind: events_lost}
        annotations:
          summary: "shmguard on {{ $labels.instance }} missed some creates and unlinks"
          action: If it recurs, raise fs.fanotify.max_queued_events and restart shmguard.
          runbook: *blind

  # For the dashboard, which would otherwise read a month of every node's samples. Each minute's
  # growth is kept only if there was any. Unlike increase(), it is a whole number, and includes what
  # a young daemon counted before its first scrape. The offsets must differ by the interval.
  - name: shmguard-totals
    interval: 1m
    rules:
      - record: shmguard:incidents:increase1m
        expr: |
          (
            last_over_time(shmguard_incidents_total[5m] offset 1m)
              - last_over_time(shmguard_incidents_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_incidents_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:jobs_lost:increase1m
        expr: |
          (
            last_over_time(shmguard_jobs_lost_total[5m] offset 1m)
              - last_over_time(shmguard_jobs_lost_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_jobs_lost_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:jobs_saved:increase1m
        expr: |
          (
            last_over_time(shmguard_jobs_saved_total[5m] offset 1m)
              - last_over_time(shmguard_jobs_saved_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_jobs_saved_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:jobs_preventable:increase1m
        expr: |
          (
            last_over_time(shmguard_jobs_preventable_total[5m] offset 1m)
              - last_over_time(shmguard_jobs_preventable_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_jobs_preventable_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:gpu_seconds:increase1m
        expr: |
          (
            last_over_time(shmguard_gpu_seconds_total[5m] offset 1m)
              - last_over_time(shmguard_gpu_seconds_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_gpu_seconds_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:remedies:increase1m
        expr: |
          (
            last_over_time(shmguard_remedies_total[5m] offset 1m)
              - last_over_time(shmguard_remedies_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_remedies_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:would_remedy:increase1m
        expr: |
          (
            last_over_time(shmguard_would_remedy_total[5m] offset 1m)
              - last_over_time(shmguard_would_remedy_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_would_remedy_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:removed_bytes:increase1m
        expr: |
          (
            last_over_time(shmguard_removed_bytes_total[5m] offset 1m)
              - last_over_time(shmguard_removed_bytes_total[5m] offset 2m) >= 0
            or last_over_time(shmguard_removed_bytes_total[5m] offset 1m)
              and on (job, instance) time() - shmguard_start_time_seconds < 300
          ) > 0

      - record: shmguard:incidents_caused:increase1m
        expr: |
          sum by (job, user, pod_namespace, image) (
            max without (state) (last_over_time(shmguard_recent_incidents{role!="victim", kind!="job_lost"}[15m] offset 1m))
              - max without (state) (last_over_time(shmguard_recent_incidents{role!="victim", kind!="job_lost"}[15m] offset 2m)) >= 0
            or max without (state) (last_over_time(shmguard_recent_incidents{role!="victim", kind!="job_lost"}[15m] offset 1m))
          ) > 0

      - record: shmguard:fullest_mount:peak_ratio
        expr: max by (job, instance) (shmguard_mount_peak_used_bytes / (shmguard_mount_size_bytes > 0))
