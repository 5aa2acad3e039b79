"""The demo's program, on logs as programs really write them."""

import pytest

from fleet.demo.count_levels import NO_LEVEL, level_of

LINES = {
    "2025-03-04 09:00:01,112 INFO api Listening": "INFO",
    "2025-03-04 09:00:01 - shop.orders - WARNING - slow": "WARNING",
    "2025-03-04 09:00:01 - shop - warn - slow": "WARNING",
    "2025-03-04T09:00:01Z WARN slow": "WARNING",
    "2025-03-04 09:00:01 error disk full": "ERROR",
    "2025-03-04|DEBUG|pool opened": "DEBUG",
    '"2025-03-04","Error","disk full"': "ERROR",
    "info starting": "INFO",
    "ERROR:root:disk full": "ERROR",
    "WARN[0003] slow": "WARNING",
    "  INFO indented": "INFO",
    "\x1b[31mERROR\x1b[0m disk full": "ERROR",
    "2025/03/04 08:59:59 [error] 7#7: *1 connect() failed": "ERROR",
    "[Tue Mar 04 09:00:01.123 2025] [core:notice] [pid 7] AH00094": "NOTICE",
    "[2025-03-04 09:00:01,112: INFO/MainProcess] Task received": "INFO",
    "[2025-03-04 09:00:01] production.ERROR: disk full": "ERROR",
    "[09:00:01 WRN] slow": "WARNING",
    "2025-03-04 09:00:01 [error-handler-1] com.shop.error.Mapper INFO mapped": "INFO",
    "2025-03-04 09:00:01.112 UTC [77] FATAL:  role does not exist": "FATAL",
    "2025-03-04 09:00:01, Info                  CBS    Loaded": "INFO",
    "Mar  4 09:00:01 web1 sshd[77]: error: kex_exchange_identification": "ERROR",
    "Mar  4 09:00:01 web1 shop CRITICAL out of memory": "CRITICAL",
    "E0304 09:00:01.112233 1 main.go:7] failed": "ERROR",
    'time=09:00:01 msg="an ERROR at level=debug" error=timeout level=info': "INFO",
    'ts=1 level="warn" msg=slow': "WARNING",
    '{"message": "ERROR avoided", "level": "info"}': "INFO",
    '{"level": 50, "msg": "failed"}': "ERROR",
    '{"Severity": "WARNING"}': "WARNING",
    '{"log": "2025-03-04 DEBUG wrapped\\n", "stream": "stdout"}': "DEBUG",
    '{"msg": "ERROR", "level": "warn", "cut": "sho': "WARNING",
    "2025-03-04 09:00:01 INFO retrying after ERROR, level=debug": "INFO",
    "2025-03-04 09:00:01 [info] [error] in the message": "INFO",
    "2025-03-04 09:00:01 the user saw an ERROR page": NO_LEVEL,
    "2025-03-04 09:00:01 connection error while reading": NO_LEVEL,
    "no ERRORS or warnings": NO_LEVEL,
    '{"message": "error"}': NO_LEVEL,
    '10.0.0.1 - - [04/Mar/2025:09:00:01 +0000] "GET /ERROR?level=info HTTP/1.1" 404': NO_LEVEL,
    "ValueError: bad": NO_LEVEL,
    "    at com.shop.Error.raise(Error.java:7)": NO_LEVEL,
    "    raise error": NO_LEVEL,
    "": NO_LEVEL,
}


@pytest.mark.parametrize("line", LINES)
def test_a_lines_level_is_the_one_in_its_heading(line):
    assert level_of(line) == LINES[line]
