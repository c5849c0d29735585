"""What `evoh doctor` checks for the browser."""

from contextlib import closing

import evoh
from evoh_browser.chromium import find_chromium
from evoh_browser.environment import Browser


def check_chromium() -> evoh.Diagnosis:
    """Start Chromium and open one MiniWoB++ page."""
    try:
        with closing(Browser()) as browser:
            browser.reset(browser.tasks("train")[0], 0)
    except evoh.EvohError as error:
        return evoh.Diagnosis(False, str(error))
    return evoh.Diagnosis(True, f"{find_chromium('')} opens a MiniWoB++ page.")
