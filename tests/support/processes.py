"""Run Python code in a new process."""

import subprocess
import sys


def last_line_printed(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, text=True, **options).splitlines()[-1]
