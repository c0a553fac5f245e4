import pytest

import megengine.module as M
from megengine.utils import deprecation, module_stats, module_utils


def test_statistics_count_a_shared_layer_once_and_its_work_twice():
    layer = M.Linear(3, 3, bias=False)
    totals, _ = module_stats.module_stats(M.Sequential(layer, layer), input_shapes=(2, 3))
    assert (totals.param_dims, totals.flops) == (9, 36)


def test_statistics_leave_no_hook_behind_after_an_error():
    layer = M.Linear(3, 3)
    with pytest.raises(ValueError, match="linear"):
        module_stats.module_stats(layer, input_shapes=(2, 4))
    assert layer.training
    assert not layer._forward_hooks


def test_replacing_a_module_inside_a_tuple():
    net, new = M.Identity(), M.ReLU()
    net.pair = (M.Identity(), M.Identity())
    module_utils.set_expand_structure(net, "pair.1", new)
    assert net.pair[1] is new


def test_deprecation_warnings():
    with pytest.warns(DeprecationWarning, match=r"use math\.sqrt"):
        assert deprecation.deprecated_func("1.3", "math", "sqrt", True)(4) == 2
    add = deprecation.deprecated_kwargs_default("1.4", "b", 2)(lambda a, b=1: a + b)
    with pytest.warns(PendingDeprecationWarning, match="default of b") as caught:
        assert (add(1), add(1, 2), add(1, b=3)) == (2, 3, 4)
    assert len(caught) == 1
