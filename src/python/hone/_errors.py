from __future__ import annotations

from typing import Any


class Error(Exception):
    """What stopped Hone, or a check that failed. For the latter, `report` has the figures."""

    def __init__(self, detail: dict[str, Any], report: dict[str, Any] | None = None) -> None:
        super().__init__(detail, report)
        self.code: str = detail["code"]
        self.node: str | None = detail.get("node")
        self.cause: str = detail["cause"]
        self.fix: str = detail["fix"]
        self.report = report

    def __str__(self) -> str:
        place = f"node '{self.node}': " if self.node else ""
        return place + self.cause + (f"\n  fix: {self.fix}" if self.fix else "")


def bad_input(cause: str, fix: str) -> Error:
    return Error({"code": "bad_input", "cause": cause, "fix": fix})
