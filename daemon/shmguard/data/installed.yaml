# Written by shmguard's first install on this node. No upgrade adds or changes this file.
# It is read first, so config.yaml and config.d override it.
remedies:
  grow: true
  repair: true
