import unittest

from clock import minutes_between


class Clock(unittest.TestCase):
    def test_the_same_day(self):
        assert minutes_between("09:30", "10:15") == 45

    def test_over_midnight(self):
        assert minutes_between("23:50", "00:10") == 20
