import unittest

from clock import minutes_between


class Clock(unittest.TestCase):
    def test_the_same_day(self):
        assert minutes_between("00:00", "23:59") == 1439

    def test_over_midnight(self):
        assert minutes_between("12:01", "12:00") == 1439
