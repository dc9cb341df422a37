"""A pod whose first run crashes, and leaves its emptyDir too full for any later run."""

from support.vm.kubernetes import container

# Each run needs 28 of the 32 MiB, under a new name as PyTorch's are, even in the same second.
_SCRIPT = (
    "work map torch_1_$(date +%s)_$(ls /dev/shm | wc -l) 28 || exit 1; "
    "test -e /dev/shm/crashed && exec work hold; touch /dev/shm/crashed; exit 1"
)
# 72% of the mount, below any warning level. The next run spends 10 s starting up.
VLLM = """
name=VLLM_OBJECT_STORAGE_SHM_BUFFER_$(tr -d - < /proc/sys/kernel/random/uuid)
test -e /dev/shm/crashed && exec work sleep 10 map $name 23 hold
touch /dev/shm/crashed; timeout -s KILL 5 work map $name 23 sleep 600; exit 1
"""
MOUNTS = [{"name": "dshm", "mountPath": "/dev/shm"}]
VOLUMES = [{"name": "dshm", "emptyDir": {"medium": "Memory", "sizeLimit": "32Mi"}}]


def start(kubernetes, name="looping", script=_SCRIPT):
    main = container("sh", "-c", script, volumeMounts=MOUNTS)
    return kubernetes.start_pod(name, main, volumes=VOLUMES, restartPolicy="Always")


def restarts(pod):
    return sum(one["restartCount"] for one in pod.status.get("containerStatuses", []))


def comes_up(pod, tries=3):
    """Whether it is up by that many restarts. The kubelet waits 0, 10, 20 and 40 s before them."""

    def is_up():
        return "ready" in pod.output()

    pod.wait_until(lambda: is_up() or restarts(pod) > tries, "the pod to come up, or not to")
    return is_up()
