"""The modules that every run imports load plotting libraries lazily."""

import subprocess
import sys


def test_report_interfaces_do_not_import_matplotlib_or_pandas():
    script = """
import sys
from uavsim.reporting import mission_report, output, summary
print(*sys.modules)
"""
    module_names = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "uavsim.reporting.mission_report" in module_names
    assert not module_names & {"jinja2", "matplotlib", "pandas"}
