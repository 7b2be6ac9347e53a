import pytest

from gates.stats.counts import rate_ruled_out
from gates.stats.ratios import learn_boot_noise, ratio_of


def test_more_boots_narrow_what_more_samples_cannot():
    def width(boots, samples):
        side = [[99, 101] * (samples // 2)] * boots
        estimate = ratio_of([(side, side)], boot_noise=0.02)
        return estimate.high - estimate.low

    assert width(1, 400) > 0.09 and width(4, 4) < 0.05


def test_boot_noise_is_learnt_from_boots_that_differ():
    assert learn_boot_noise([[100, 100.1]]) == 0.02
    assert learn_boot_noise([[100, 100.1]] * 10) < 0.012
    assert learn_boot_noise([[94, 94.1], [106, 106.1]] * 5) > 0.05


def test_clean_replies_rule_out_a_rate():
    assert rate_ruled_out(59) == pytest.approx(0.05, abs=0.001)
