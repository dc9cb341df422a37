"""A Kubernetes API server with no node, on a loopback of its own. Helm needs no more to upgrade."""

from support import helm
from support.vm.disk import kubernetes_programs
from support.waiting import wait_for

_START = """
ip link set lo up
cd /run
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
echo admin-token,admin,admin,system:masters > tokens.csv
"$1/etcd" --data-dir=etcd --logger=zap --log-level=error \\
    --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 &
echo started
exec "$1/kube-apiserver" --etcd-servers=http://127.0.0.1:2379 --cert-dir=tls \\
    --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --endpoint-reconciler-type=none \\
    --service-cluster-ip-range=10.96.0.0/24 --token-auth-file=tokens.csv \\
    --service-account-issuer=test --service-account-key-file=accounts.key \\
    --service-account-signing-key-file=accounts.key
"""
_KUBECONFIG = """
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin, namespace: shmguard}}]
clusters:
  - name: test
    cluster: {server: "https://127.0.0.1:6443", certificate-authority: tls/apiserver.crt}
users: [{name: admin, user: {token: admin-token}}]
"""


class ApiServer:
    def __init__(self, sandbox):
        self._sandbox, self._programs = sandbox, kubernetes_programs() / "bin"
        sandbox.write("/run/kubeconfig", _KUBECONFIG)
        self._server = sandbox.spawn("unshare", "--net", "sh", "-ec", _START, "sh", self._programs)
        self._server.wait_for_output("started")
        wait_for(
            lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok",
            180,
            what=lambda: f"the API server:\n{self._server.output[-4000:]}",
        )

    def _run(self, *command, **options):
        enter = ("nsenter", f"--target={self._server.pid}", "--net")
        env = {"KUBECONFIG": "/run/kubeconfig"}
        return self._sandbox.run(*enter, *command, env=env, **options).stdout

    def kubectl(self, *arguments, **options):
        return self._run(self._programs / "kubectl", *arguments, **options)

    def helm(self, *arguments):
        return self._run(helm.program(), *arguments)
