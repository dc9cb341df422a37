"""shmguard keeps running jobs' shared memory safe, and names whoever removes or hoards it."""

__version__ = "0.3.0"
