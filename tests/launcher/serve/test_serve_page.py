"""The live page, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from gateways import ROWS, TOKEN, serving, swarm_up, write_swarm
from helpers import wait_for
from sklearn.linear_model import BayesianRidge

MARKUP = "<img src=x>"
VISIBLE_TEXTS = """
    const shown = [...document.querySelectorAll(arguments[0])].filter((element) => element.checkVisibility());
    return shown.map((element) => element.textContent);
"""
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Debian's chromium and chromium-driver"),
]


@pytest.fixture
def browser():
    os.environ |= {"SE_AVOID_STATS": "true", "SE_OFFLINE": "true"}
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_asks_for_the_token_tries_a_row_and_sees_an_agent_go_and_come_back(browser, tmp_path):
    def texts(selector):
        return browser.execute_script(VISIBLE_TEXTS, selector)

    def enter(selector, text):
        browser.find_element("css selector", selector).send_keys(text)

    path, models = write_swarm(tmp_path, BayesianRidge, settings='rule = "mean"')
    path.write_text(path.read_text().replace("clinics", MARKUP) + f'rename = {{dose = "{MARKUP}"}}\n')
    with swarm_up(path) as swarm, serving(path, token=TOKEN) as gateway:
        browser.get(gateway.url)
        wait_for(lambda: texts("#sign-in"))
        enter("#token", "not-the-token\n")
        wait_for(lambda: texts("#token-refused"))
        enter("#token", f"{TOKEN}\n")
        wait_for(lambda: texts("#state") == ["Ready"])
        assert sorted(texts(".node.good text")) == ["east", "north", "west"]
        wait_for(lambda: [text.endswith("s") for text in texts(".round-trip")] == [True, True])
        assert texts("h1") == [MARKUP] and MARKUP in texts("#fields label")

        for name, text in {"age": "61", "dose": "1.5", MARKUP: "1.5", "ward": "red\n"}.items():
            enter(f'input[name="{name}"]', text)
        (shown,) = wait_for(lambda: texts(".prediction"))
        assert float(shown) == pytest.approx(np.mean([model.predict(ROWS[:1]) for model in models.values()]), 1e-4)
        assert len(browser.find_elements("css selector", "img")) == 1  # the icon

        swarm.kill("north")
        wait_for(lambda: texts(".node.bad text") == ["north"])
        assert texts("#sites .bad") == ["missing"] and texts("#sites li:first-child .note")[0]
        swarm.restart("north")
        wait_for(lambda: len(texts(".node.good")) == 3 and not texts("#sites .bad"))

        phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        assert browser.execute_script("return document.documentElement.scrollWidth") == phone["width"]
        fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert fetched and all(url.startswith(f"{gateway.url}/") for url in fetched)

    wait_for(lambda: texts("#state") == ["Out of reach"])
    assert not [entry for entry in browser.get_log("browser") if entry["source"] != "network"]
