"""Headless Chromium, with no network but loopback."""

import os
import shutil
import subprocess

import pytest


def render_dom(url, tmp_path, virtual_time_s=0):
    """Return the DOM of `url` after its scripts have run for `virtual_time_s` [s] of page time."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --no-proxy-server --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += f" --virtual-time-budget={1000 * virtual_time_s}" * bool(virtual_time_s)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [browser, *flags.split(), offline, f"--user-data-dir={tmp_path / 'profile'}", url]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
