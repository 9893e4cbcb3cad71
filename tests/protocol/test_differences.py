"""Where Pingora's limits show: each documented difference between the transports, as it is."""

import pytest

from tests.protocol.site import PROTOCOLS
from tests.protocol.table import HTTP1, Case, Got, Seen, run
from tests.protocol.wire import request, response

DATE = "Mon, 01 Jan 2001 00:00:00 GMT"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_functions_date_is_kept_only_on_the_fast_path_of_http1(site, protocol):
    answer = response("200 OK", f"Date: {DATE}", body=b"ok")
    message = run(site, Case("", request("GET /origin"), Seen(), Got(200, b"ok"), answer), protocol)
    [date] = message.values("Date")
    assert (date == DATE) == (site.fast and protocol in HTTP1)


def test_characters_that_a_target_may_not_hold_are_escaped_off_the_fast_path(site):
    query = '{"b":"<`>"}' if site.fast else "{%22b%22:%22%3C%60%3E%22}"
    run(site, Case("", request('GET /origin?a={"b":"<`>"}'), Seen(f"GET /?a={query}")))


def test_over_http2_a_request_that_expects_100_is_served_without_one(site):
    sent = request("POST /origin", "Expect: 100-continue", body=b"body")
    run(site, Case("", sent, Seen(headers={"Expect": None}, body=b"body"), Got(200, b"ok")), "h2c")
