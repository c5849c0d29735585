"""One headless Chromium for all tests of the page."""

import json
import shutil

import pytest

PHONE = 390


@pytest.fixture(scope="session")
def driver():
    browser, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver_path):
        pytest.skip("Needs Chromium: apt-get install chromium chromium-driver")
    webdriver = pytest.importorskip("selenium.webdriver", reason="Needs Selenium: pip install selenium")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    # The sandbox does not start as root, which CI is. No name resolves, so Chromium's own services stay silent.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.add_argument("--window-size=1360,900")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as started:
        started.get("about:blank")
        started.get_log("performance")
        yield started


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, route="", width=1280, height=800):
        self.driver.get("about:blank")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": width <= PHONE})
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.get(f"{path.as_uri()}#{route}")
        self.until(lambda: self.texts("main[aria-busy=false]"))

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.driver, 30, poll_frequency=0.05).until(lambda _: condition())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.driver.execute_script(script, selector)

    def shows(self, selector, *expected):
        from selenium.common import TimeoutException

        try:
            self.until(lambda: self.texts(selector) == list(expected))
        except TimeoutException:
            assert self.texts(selector) == list(expected)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def in_sight(self, selector):
        """For each match, whether its top is in the window with nothing over it."""
        script = """return [...document.querySelectorAll(arguments[0])].map((node) => {
            const box = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(box.left + Math.min(12, box.width / 2), box.top + 8));
        })"""
        return self.run(script, selector)

    def box(self, selector):
        return self.run("return arguments[0].getBoundingClientRect().toJSON()", self.find(selector))

    def middle(self, selector, block="center"):
        """Scroll to it, and give its place in the window."""
        self.run("arguments[0].scrollIntoView({block: arguments[1]})", self.find(selector), block)
        box = self.box(selector)
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def point_at(self, selector, block="center"):
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved"} | self.middle(selector, block))

    def touch(self, selector, swipe=0):
        """Tap it or, starting there, move the finger up by so many pixels."""
        start = self.middle(selector)
        moves = [("touchMove", [start | {"y": start["y"] - by}]) for by in range(20, swipe + 1, 20)]
        for kind, points in [("touchStart", [start]), *moves, ("touchEnd", [])]:
            self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def cells(self, selector=".figures"):
        """Each row's name, column and text, over all the tables that match."""
        script = """return [...document.querySelectorAll(arguments[0] + " tbody td")].map(
            (cell) => [cell.parentElement.cells[0].textContent, cell.dataset.column, cell.textContent])"""
        return {tuple(cell) for cell in self.run(script, selector)}

    def go(self, route):
        """Follow a link within the page, and wait until its view is drawn."""
        script = """const done = arguments[1], main = document.querySelector("main");
            new MutationObserver(() => main.ariaBusy === "false" && done()).observe(main, {attributes: true});
            if (arguments[0]) location.hash = arguments[0]; else history.back();"""
        self.driver.execute_async_script(script, route)

    def back(self):
        self.go(None)

    def find(self, selector):
        return self.until(lambda: self.driver.find_element("css selector", selector))

    def choose(self, name, text):
        options = self.find(f"select[name={name}]").find_elements("tag name", "option")
        next(option for option in options if option.text.startswith(text)).click()

    def press(self, key):
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.driver).send_keys(getattr(Keys, key, key)).perform()


@pytest.fixture
def page(driver):
    """Every test that uses it also fails on a console error, or on a request for anything but the page."""
    yield Page(driver)
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    events = [json.loads(entry["message"])["message"] for entry in driver.get_log("performance")]
    asked = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert driver.get_log("browser") == []
    assert asked
    assert [url for url in asked if not (url.startswith("data:") or url.split("#")[0].endswith(".html"))] == []
    assert all(url.startswith(("file:", "data:")) for url in asked)
