"""The calendar example on the real local model. It runs only with `STEPFRAME_LIVE=1`."""

import os
import subprocess
import sys

import calendar_assistant
import pytest
from support.calendar_demo import check_calendar_run


@pytest.mark.skipif(os.environ.get("STEPFRAME_LIVE") != "1", reason="needs STEPFRAME_LIVE=1")
def test_the_local_model_books_the_right_hours():
    command = [sys.executable, calendar_assistant.__file__, "--local"]
    # The first use downloads the model, which the other tests' setting would forbid.
    environment = {**os.environ, "HF_HUB_OFFLINE": "0"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    print(done.stdout)
    assert "replay" not in done.stdout
    assert check_calendar_run(done.stdout) == [("code review", "14:00", "15:00")]
