"""Creates Events on pods, with the service account of the pod that it runs in."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import ssl
from pathlib import Path

from shmguard.errors import ShmguardError
from shmguard.model.kinds import Kind, Severity
from shmguard.model.records import Json
from shmguard.model.wording import FOR_ADMINISTRATOR
from shmguard.policy.notices import Notice

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_TIMEOUT_SECONDS = 10
_MESSAGE_CHARACTERS = 1024  # Kubernetes' own limit for its newer kind of Event


class RefusedError(ShmguardError):
    """The same request would be refused again."""


def event(pod: str, uid: str, notice: Notice) -> Json:
    """`pod` is NAMESPACE/NAME."""
    namespace, _, name = pod.partition("/")
    place = {"namespace": namespace}
    is_told = notice.kind == Kind.OUTGROWN  # its message has the fix
    fix = "" if is_told else f" Fix: {notice.advice}"[: _MESSAGE_CHARACTERS * 2 // 3]
    if notice.needs_root:
        fix += f"   ({FOR_ADMINISTRATOR})"
    message, room = notice.message, _MESSAGE_CHARACTERS - len(fix)
    node, time = socket.gethostname(), f"{notice.time[:19]}Z"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        # Named here, so that a second try after a lost answer makes no second Event.
        "metadata": place | {"name": f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
        "involvedObject": place | {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid},
        "type": "Normal" if notice.severity == Severity.INFO else "Warning",
        "reason": "Shm" + notice.kind.title().replace("_", ""),
        "message": (message if len(message) <= room else f"{message[: room - 3]}...") + fix,
        "source": {"component": "shmguard", "host": node},
        "reportingComponent": "shmguard",
        "reportingInstance": node,
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }


class ApiServer:
    """Make a new one for each round of requests: the kubelet replaces the token."""

    def __init__(self) -> None:
        self._host = os.getenv("KUBERNETES_SERVICE_HOST", "")
        port = os.getenv("KUBERNETES_SERVICE_PORT", "")
        if not (self._host and port.isdecimal()):
            raise ShmguardError(
                "KUBERNETES_SERVICE_HOST and _PORT are not set, as they are in a pod"
            )
        self._port = int(port)
        try:
            self._token = (ACCOUNT / "token").read_bytes().strip()
            self._tls = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        except OSError as error:
            raise ShmguardError(f"no service account in {ACCOUNT}: {error.strerror}") from None

    def create(self, body: Json) -> None:
        path = f"/api/v1/namespaces/{body['metadata']['namespace']}/events"
        headers = {"Authorization": b"Bearer " + self._token, "Content-Type": b"application/json"}
        connection = http.client.HTTPSConnection(
            self._host, self._port, timeout=_TIMEOUT_SECONDS, context=self._tls
        )
        try:
            with contextlib.closing(connection):
                connection.request("POST", path, json.dumps(body), headers)
                response = connection.getresponse()
                status, answer = response.status, response.read(4096)
        except (OSError, http.client.HTTPException) as error:
            raise ShmguardError(f"the API server does not answer: {error}") from None
        if status in (200, 201, 202, 409):  # 409: an earlier try got through
            return
        try:
            why = json.loads(answer)["message"]
        except (ValueError, LookupError, TypeError):
            why = response.reason
        may_pass = status in (401, 429) or status >= 500
        raise (ShmguardError if may_pass else RefusedError)(f"the API server says {status}: {why}")
