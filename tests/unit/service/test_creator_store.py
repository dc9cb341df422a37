"""When the makers of segments are saved."""

import threading
import time
from types import SimpleNamespace

from shmguard.act import files
from shmguard.service import creator_store
from shmguard.service.loop import Parts
from support.waiting import wait_for


def test_another_threads_work_does_not_put_the_next_save_off(monkeypatch, tmp_path):
    ledger = SimpleNamespace(activity=SimpleNamespace(last_number=1), has_work=False, indexes={})
    ledger.last_shared, saves = 0.0, []

    def work():
        while time.thread_time() < 0.2:
            pass

    def write_beside_a_census(*_):
        saves.append(ledger.activity.last_number)
        if len(saves) == 1:
            (census := threading.Thread(target=work)).start()
            census.join()
            ledger.activity.last_number = 2

    monkeypatch.setattr(files, "write", write_beside_a_census)
    store = creator_store.CreatorStore(Parts({}), ledger, SimpleNamespace(), tmp_path)
    store.worker.start()
    wait_for(lambda: saves == [1, 2])
