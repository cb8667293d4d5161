"""The live page, through HTTP and in Chromium."""

import json
import math
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from recordings import InputError
from scenarios import run_monitor
from scenarios.monitoring.page import render_page
from tests.support.browser import render_dom
from tests.support.monitoring import LevelDecoder, create_signal

MARKUP = "</script><b id=bold>"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The page of a monitor that is paused after 5 s of a healthy signal."""
    is_paused, is_released, urls = threading.Event(), threading.Event(), []

    def pause_monitor(event):
        urls.append(event.get("url"))
        if event["event"] == "trend":
            is_paused.set()
            is_released.wait()

    signal, out = create_signal(("healthy", 5), name=MARKUP), tmp_path_factory.mktemp("monitor")
    with ThreadPoolExecutor(1) as pool:
        options = {"out": out, "port": 0, "method": LevelDecoder, "on_event": pause_monitor}
        future = pool.submit(run_monitor, signal, **options)
        future.add_done_callback(lambda _: is_paused.set())
        is_paused.wait()
        yield urls[0]
        is_released.set()
        assert future.result().passed


def send_request(url, path="/state.json", method="GET", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        return (response := connection.getresponse()).status, response.read()


def test_state_has_waveform_spectrum_and_trend(url):
    [part] = json.loads(send_request(url)[1])["parts"]
    [channel] = part["channels"]
    amplitude, frequency_hz = max(
        zip(*channel["spectrum"][::-1], strict=True), key=lambda p: p[0] or 0
    )
    assert max(channel["waveform"][1]) == pytest.approx(0.1)
    assert frequency_hz == pytest.approx(50, abs=1)
    assert amplitude == pytest.approx(0.1 / math.sqrt(2), rel=0.01)
    assert part["trend"]["groups"][0]["series"][0]["values"] == [pytest.approx(amplitude, rel=0.01)]


@pytest.mark.parametrize(
    ("request_options", "expected"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
        ({"method": "POST"}, 501),
        ({"path": "/monitor.jsonl"}, 404),
        ({"path": "/../static/monitor.js"}, 404),
    ],
)
def test_server_answers_only_get_from_loopback_names(url, request_options, expected):
    assert urlsplit(url).hostname == "127.0.0.1"
    assert send_request(url, **request_options)[0] == expected


def test_port_in_use_is_named(url, tmp_path):
    with pytest.raises(InputError, match=f"port {urlsplit(url).port}"):
        run_monitor(create_signal(("healthy", 1)), out=tmp_path, port=urlsplit(url).port)


def test_stalled_and_closed_browsers_do_not_stop_monitor(tmp_path):
    statuses = []
    with ExitStack() as stack:

        def open_connections(event):
            if url := event.get("url"):
                for request in [b"", b"GET / HT", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"] * 2:
                    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
                    stack.enter_context(connection).sendall(request)  # and nothing is read
                connection.close()
                statuses.append(send_request(url)[0])

        signal = create_signal(("healthy", 1), ("outer", 1))
        options = {"method": LevelDecoder, "on_event": open_connections}
        result = run_monitor(signal, out=tmp_path, port=0, **options)
    assert (statuses, result.seconds, len(result.alarms)) == ([200], 2, 1)


def test_browser_draws_plots_and_keeps_markup_as_text(url, tmp_path):
    dom = render_dom(url, tmp_path, virtual_time_s=1)
    assert dom.count("<canvas") == 3
    assert "&lt;/script&gt;&lt;b id=bold&gt; [g]" in dom
    assert 'id="bold"' not in dom


@pytest.mark.parametrize(
    ("changes", "virtual_time_s", "expected"),
    [
        ({"max_age_s": 600}, 1, ["alarm", "pass", "undecided", "idle", "cleared", "alarm"]),
        ({}, 5, ["alarm", "stale", "stale", "stale", "stale", "alarm"]),  # the monitor is silent
    ],
)
def test_browser_shows_pass_only_while_live(url, tmp_path, changes, virtual_time_s, expected):
    snapshot = json.loads(send_request(url)[1]) | {"age_s": 0} | changes
    variants = [
        {},
        {"verdict": "undecided"},
        {"verdict": "undecided", "is_idle": True},
        {"alarm_count": 1},
        {"alarm_count": 1, "alarms": ["a defect"]},  # its verdict is a pass again
    ]
    parts = [snapshot["parts"][0] | each | {"name": str(each)} for each in variants]
    (path := tmp_path / "page.html").write_text(render_page(snapshot | {"parts": parts}))
    dom = render_dom(path.as_uri(), tmp_path, virtual_time_s=virtual_time_s)
    assert re.findall(r'data-state="(\w+)"', dom) == expected  # the banner, then each part
