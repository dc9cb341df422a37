apiVersion: v2
name: shmguard
description: Watches /dev/shm on each node and in each pod, and keeps jobs from failing on it
version: 0.3.0
appVersion: 0.3.0
