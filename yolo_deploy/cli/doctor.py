"""yolo-deploy doctor"""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from yolo_deploy.cli.output import printable


def doctor(as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False) -> None:
    """Say which back ends work here, and how to install the others."""
    from yolo_deploy.verification.doctor import examine

    findings = []
    for finding in examine():
        findings.append(finding)
        if not as_json:
            line = f"{'yes' if finding.works else 'no':3}  {finding.part:28}  {finding.detail}"
            print(printable(line), flush=True)
    if as_json:
        print(json.dumps([*map(asdict, findings)], indent=2))
    can_run = any(f.works for f in findings if f.part.startswith(("onnxruntime", "tensorrt")))
    if not can_run or any(finding.gives_wrong_results for finding in findings):
        raise Exit(1)
