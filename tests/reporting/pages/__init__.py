"""The HTML reports in headless Chromium. This is a package so that its modules share one browser."""
