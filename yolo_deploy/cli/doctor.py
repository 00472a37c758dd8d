"""The `doctor` command, which prints each of the findings of `yd.doctor()` as it is made."""

import json
from dataclasses import asdict, replace
from typing import Annotated

from typer import Exit, Option

from yolo_deploy.cli.wording import to_cli_syntax
from yolo_deploy.core.terminal import printable


def doctor(as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False) -> None:
    """Say which back ends work here, and how to install the others."""
    from yolo_deploy.verification.doctor import run_checks

    findings = []
    for found in run_checks():
        findings.append(finding := replace(found, detail=to_cli_syntax(found.detail)))
        if not as_json:
            line = f"{'yes' if finding.works else 'no':3}  {finding.part:28}  {finding.detail}"
            print(printable(line), flush=True)
    if as_json:
        print(json.dumps([*map(asdict, findings)], indent=2))
    can_run_a_model = any(finding.works and finding.runs_exports for finding in findings)
    if not can_run_a_model or any(finding.gives_wrong_results for finding in findings):
        raise Exit(1)
