# The last settings that shmguard accepted from '/etc/shmguard/config.yaml'.
web:
  listen_address: 127.0.0.1:10077
  tls_cert_file: ''
  tls_key_file: ''
  tls_client_ca_file: ''
guard:
  mode: protect
  sweep_after: 10m
census:
  interval: 30s
space:
  warning: 80%
  critical: 95%
leaks:
  min_age: 90m
  reap: true
  keep:
  - psm_*
  - 'yes'
remedies:
  grow: true
  grow_limit: 8G
  repair: false
  reclaim: false
  exclude:
  - '*'
  - '!ml/*'
stuck_exit:
  after: 2m
history:
  max_age: 30d
  max_size: 64M
kubernetes:
  events: false
families:
- name: cache
  pattern: fc_(?P<pid>\d+)
  directory: false
  nested: false
  peers_remove: false
  helpers: []
  reap: true
  error: No such file or directory
