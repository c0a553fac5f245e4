import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.prims.broadcast import Sum
from tensorkiln.prims.elementwise import add, neg


class Counting(ReferenceBackend):
    made = 0

    def plan(self, prim, args):
        self.made += 1
        return super().plan(prim, args)


def test_a_plan_is_made_once_per_signature():
    with plans.use_backend(backend := Counting()):
        for length in 2, 3, 2, 3:
            Sum((0,))(np.ones(length))
    assert backend.made == 2


def test_the_cache_is_bounded_and_drops_the_oldest(monkeypatch):
    monkeypatch.setattr(plans, "CAPACITY", 8)
    with plans.use_backend(backend := Counting()):
        for length in range(50):
            neg(np.ones(length))
            add(np.ones(length), 1)
        assert len(neg.plans) + len(add.plans) == 8
        neg(np.ones(49))
        assert backend.made == 100
        neg(np.ones(0))
        assert backend.made == 101


def test_a_backend_serves_only_while_it_is_in_use():
    before, x = plans.current_backend(), np.ones(2)
    neg(x)
    with plans.use_backend(backend := Counting()):
        neg(x)
    assert backend.made == 1 and not neg.plans and plans.current_backend() is before


def test_a_plan_that_another_thread_adds_during_a_look_up_is_no_failure():
    class Raced(dict):
        def get(self, key, default=None):
            found = super().get(key, default)
            self[key] = np.negative
            return found

    class Stub:
        plans, name, infer, reference, is_view = Raced(), "stub", staticmethod(neg.infer), np.negative, True

    with plans.use_backend(ReferenceBackend()):
        assert plans.plan_for(Stub(), [np.ones(2)]) is np.negative


def test_threads_share_a_cache_that_keeps_evicting(monkeypatch):
    def work(k):
        return all((add(np.full(n % 9, k, np.float32), 1) == k + 1).all() for n in range(400))

    monkeypatch.setattr(plans, "CAPACITY", 4)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
