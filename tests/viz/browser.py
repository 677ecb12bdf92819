"""Drive a report in headless Chromium."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
IDS = "#rows .id"
OFFLINE = ("quic", "background-networking", "component-update", "sync")


class Browser(webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        flags = ["--headless", "--disable-gpu", "--no-first-run", *(f"--disable-{name}" for name in OFFLINE)]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root otherwise
        for flag in flags:
            options.add_argument(flag)
        super().__init__(options, webdriver.ChromeService(DRIVER))

    def open(self, path, width=1440, height=900, scheme="light", link=""):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        colours = {"name": "prefers-color-scheme", "value": scheme}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [colours]})
        self.get("about:blank")
        self.get(path.as_uri() + link)
        return self

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Give the text of each matching element, with single spaces."""
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.innerText ?? one.textContent)"
        return [" ".join(text.split()) for text in self.execute_script(script, selector)]

    def boxes(self, selector):
        """Give the left, top, right and bottom of each matching element in the window."""
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.getBoundingClientRect())"
        return [
            [box[side] for side in ("left", "top", "right", "bottom")] for box in self.execute_script(script, selector)
        ]

    def press(self, *keys):
        self.switch_to.active_element.send_keys(*keys)

    def pick(self, selector, beginning):
        options = self.find_elements(By.CSS_SELECTOR, f"{selector} option")
        next(option for option in options if option.text.startswith(beginning)).click()

    def errors(self):
        return [entry["message"] for entry in self.get_log("browser") if entry["level"] == "SEVERE"]
