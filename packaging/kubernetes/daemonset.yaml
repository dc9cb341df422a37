# Written by `make generate` from packaging/helm/shmguard/templates/daemonset.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: shmguard
  labels:
    pod-security.kubernetes.io/enforce: privileged # the only level that allows host namespaces
---
# GKE admits a pod with the priority class below only where a quota names that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: shmguard
  namespace: shmguard
spec:
  hard: {pods: "65000"} # one for each node, so it must never bind
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shmguard
  namespace: shmguard
  labels: {app.kubernetes.io/version: "0.3.0"} # so an upgrade knows what is new
data:
  # To guard a node against logouts, install the package on it instead.
  config.yaml: |
    kubernetes:
      events: false
    remedies:
      exclude: []
      grow: false # set to true, to raise a pod's /dev/shm from its default 64 MiB
      grow_limit: 50%
      grow_start: auto
      raise_limits: false
      reclaim: false
      repair: false # set to true, to put back the mode that a mount was given
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shmguard
  namespace: shmguard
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
        checksum/config: "d637344729b52c4e"
    spec:
      hostPID: true # every process, and through them every pod's /dev/shm
      hostIPC: true # the node's SysV segments
      hostNetwork: true # the kernel sends exit records (see NET_ADMIN) only to the node's network
      automountServiceAccountToken: false # only Events need the API server
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # A node with a full /dev/shm is short of memory, and must not evict this pod for it.
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 10
      containers:
        - name: shmguard
          image: shmguard:0.3.0
          imagePullPolicy: IfNotPresent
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
            limits:
              memory: 2Gi
            requests:
              cpu: 50m
              memory: 128Mi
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
          emptyDir: {}
