import os

import pytest
import torch

from causalturn.utils.parallel import CAN_FORK, map_in_processes


@pytest.mark.skipif(not CAN_FORK, reason="needs fork")
def test_worker_processes_return_results_in_order(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    results = list(map_in_processes(lambda item: (item, os.getpid()), range(2001), "Mapping"))
    assert [item for item, _ in results] == list(range(2001))
    assert os.getpid() not in {process_id for _, process_id in results}
