import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from shmguard.commands import ask_reap
from shmguard.config import Config
from shmguard.errors import ShmguardError
from shmguard.model.order import Order


@pytest.mark.privileged
@pytest.mark.parametrize("apply", [True, False])
def test_a_reap_whose_daemon_stops_says_where_its_deletions_are(tmp_path, apply):
    def hang_up_after_the_request():
        for _ in range(2):  # the first only asks whether anyone is there
            with daemon.accept()[0] as client:
                client.recv(65536)

    with socket.socket(socket.AF_UNIX) as daemon, ThreadPoolExecutor() as pool:
        daemon.settimeout(30)
        daemon.bind(str(tmp_path / "s"))
        daemon.listen()
        pool.submit(hang_up_after_the_request)
        with pytest.raises(ShmguardError, match="the daemon has stopped") as raised:
            ask_reap.ask(tmp_path / "s", [], Config(), Order(apply=apply))
    assert ("events --kind reaped" in str(raised.value)) == apply
