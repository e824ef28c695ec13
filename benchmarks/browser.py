"""Open a report in Debian's Chromium, and save pictures of it: python benchmarks/browser.py PAGE"""

import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

file = Path(sys.argv[1]).resolve()
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
    for width in (1280, 390):
        page, faults, requests = browser.new_page(viewport={"width": width, "height": 900}), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault, faults=faults: faults.append(fault))
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(file.as_uri())
        page.screenshot(path=file.with_name(f"report-{width}.png"), full_page=True)
        page.fill("#search", "12")
        shown, listed = (page.locator(f"#dimensions tr{s}").count() for s in (":visible", ""))
        overflow = page.evaluate("document.documentElement.scrollWidth") - width
        print(
            f"{width} px: faults {faults}, other requests {requests[1:]}, overflow {overflow} px;"
        )
        print(f"  a search leaves {shown} of {listed} dimensions; {file.stat().st_size:,} bytes")
