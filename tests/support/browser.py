"""Headless Chromium, driven through ChromeDriver's HTTP interface on loopback."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager

from tests.support.services import require

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


class Browser:
    def __init__(self, address):
        self._address = address

    def call(self, path, body=None, method="POST"):
        request = urllib.request.Request(self._address + path, json.dumps(body or {}).encode(), method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=120
        ) as response:
            return json.load(response)["value"]

    def open(self, path, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("/goog/cdp/execute", {"cmd": "Emulation.setDeviceMetricsOverride", "params": size})
        self.call("/url", {"url": path.as_uri()})

    def evaluate(self, expression):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})


@contextmanager
def chromium():
    require("browser", [name for name in ("chromium", "chromedriver") if not shutil.which(name)])
    # Chromium will not start as root with its sandbox on.
    options = {"binary": shutil.which("chromium"), "args": FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)}
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            ports = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            address = f"http://127.0.0.1:{next(filter(None, ports))[1]}/session"
            session = Browser(address).call(
                "", {"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}
            )
            browser = Browser(f"{address}/{session['sessionId']}")
            try:
                yield browser
            finally:
                browser.call("", method="DELETE")
        finally:
            driver.terminate()
