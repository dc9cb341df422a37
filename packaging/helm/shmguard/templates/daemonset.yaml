# GKE admits a pod with the priority class below only where a quota names that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "shmguard.metadata" . | nindent 2 }}
spec:
  hard: {pods: "65000"} # one for each node, so it must never bind
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shmguard.metadata" . | nindent 2 }}
  labels: {app.kubernetes.io/version: {{ quote .Chart.AppVersion }}} # so an upgrade knows what is new
data:
  # To guard a node against logouts, install the package on it instead.
  config.yaml: |
    {{- include "shmguard.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "shmguard.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shmguard}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shmguard}
      annotations:
        # The pods restart when this changes.
        checksum/config: {{ include "shmguard.config" . | sha256sum | trunc 16 | quote }}
    spec:
      hostPID: true # every process, and through them every pod's /dev/shm
      hostIPC: true # the node's SysV segments
      hostNetwork: true # the kernel sends exit records (see NET_ADMIN) only to the node's network
      {{- if .Values.podEvents.enabled }}
      serviceAccountName: shmguard
      {{- end }}
      automountServiceAccountToken: {{ .Values.podEvents.enabled }} # only Events need the API server
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      # A node with a full /dev/shm is short of memory, and must not evict this pod for it.
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 10
      containers:
        - name: shmguard
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # With cgroup v2 a pod gets its own cgroup namespace, in which the paths of other pods
          # lose their first parts, and their memory limits cannot be read. No field turns that off.
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, shmguard, run]
          args:
            - --web.listen-address=[$(NODE_IP)]:10077
            - --config=/etc/shmguard/config.yaml
            - --socket=/run/shmguard/query.sock
            - --state-dir=/var/lib/shmguard
            - --log-format=json
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            # To know logind and its setting. Unlike a volume, this suits a node with no D-Bus too.
            - name: DBUS_SYSTEM_BUS_ADDRESS
              value: unix:path=/proc/1/root/run/dbus/system_bus_socket
            # For the probes that hear the kernel refuse shared memory. It suits a node with none too.
            # Without probes, only PyTorch's refusals are seen.
            - name: SHMGUARD_TRACEFS
              value: /proc/1/root/sys/kernel/tracing
          ports:
            - {name: metrics, containerPort: 10077}
          # Not /healthz, which also fails for one failing part. A restart would lose the ledger.
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0 # only root keeps the capabilities below
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # naming a deleter, sizes of mapped segments, grow, and nsenter above
                - SYS_PTRACE # other processes' open files and roots; nothing is ever attached
                - DAC_READ_SEARCH # counting what is in other users' directories
                - FOWNER # scanning without moving access times, and repair
                - NET_ADMIN # exit records, which tell of SIGBUS, OOM kills and a short-lived deleter
                - SYSLOG # the kernel's report of an OOM kill
                # Only remedies.reclaim and `reap --apply` need DAC_OVERRIDE, LEASE and IPC_OWNER, and
                # only remedies.raise_limits needs SETUID and SETGID. Helm adds them; otherwise you do.
                {{- if .Values.remedies.reclaim }}
                - DAC_OVERRIDE # removing leftovers from users' directories
                - LEASE # proving first that nobody has them open
                - IPC_OWNER # asking who last used a user's semaphores
                {{- end }}
                {{- if .Values.remedies.raise_limits }}
                - SETUID # only a process's own user may raise its limit on open files
                - SETGID # and with its group
                {{- end }}
            seccompProfile: {type: RuntimeDefault} # it allows the calls that these capabilities are for
            # The default profiles keep a container out of the host's processes. Before Kubernetes
            # 1.30, use the AppArmor annotation in place of this field.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            # The node's, or the pod's own 64 MiB would be reported as the host's. Not read-only,
            # which would be reported as a fault.
            - {name: shm, mountPath: /dev/shm}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true} # pods' memory limits
            - {name: config, mountPath: /etc/shmguard, readOnly: true}
            - {name: run, mountPath: /run/shmguard}
            - {name: state, mountPath: /var/lib/shmguard}
      volumes:
        - name: shm
          hostPath: {path: /dev/shm, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: config
          configMap: {name: shmguard}
        - name: run
          emptyDir: {}
        - name: state
          {{- with .Values.stateHostPath }}
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
