image:
  repository: shmguard # the name that you pushed it under
  tag: "" # by default, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets in the release's namespace

# The config's `remedies`. While one is off, incidents say what it would have done.
remedies:
  # Unless you set these two to true or false, a new release has them on and an upgrade keeps what
  # the release had. `helm template` and Argo CD cannot tell which it is, and leave them off.
  grow: null # raise a pod's /dev/shm from its default 64 MiB
  repair: null # put back the mode that a mount was given
  grow_limit: 50% # of the pod's memory limit, or of free memory where it has none; or a size
  grow_start: auto # how much of that it gets before it shows a need; or a size or a percentage
  reclaim: false # remove a job's leftovers as soon as it has ended
  raise_limits: false # raise default limits on open files, mappings, SysV and queues
  exclude: [] # pods to leave alone, such as ["kube-system/*"], or "host"

# Tell each pod of its incidents, for `kubectl describe pod`. This adds a service account that may
# only create Events.
podEvents:
  enabled: false

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
# Your own copy of docs/runbook.md, for the alerts' links. By default they lead to /runbook on the node.
runbookUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Any other keys of shmguard's configuration, such as {space: {warning: 85%}}.
config: {}

# A directory of the node, such as /var/lib/shmguard, in which the history outlives the pod.
stateHostPath: ""

nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - operator: Exists # GPU nodes are usually tainted
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 2Gi}
