"""The settings that turn on every remedy that the measured source has."""

from shmguard.model.kinds import Remedy

ALL_ON = {remedy.value: True for remedy in Remedy}
