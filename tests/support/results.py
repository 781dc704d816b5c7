"""A pytest plugin that writes each test's result as a line of JSON, at once, so that a run which
is cut short loses none."""

import json


def record_observation(properties, question, answer):
    properties.append(("observed", [question, answer]))


class Results:
    def __init__(self, path):
        self.path = path

    def write(self, report):
        is_skip = isinstance(report.longrepr, tuple)
        result = {
            "name": report.nodeid.removeprefix("tests/").removeprefix("conformance/"),
            "outcome": report.outcome,
            "reason": report.longrepr[2].removeprefix("Skipped: ")
            if is_skip
            else report.longreprtext,
            "properties": report.user_properties,
        }
        with open(self.path, "a") as file:
            print(json.dumps(result), file=file)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.write(report)
