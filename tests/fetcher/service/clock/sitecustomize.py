"""Sets the service's system time back by an hour once the file `STEP_BACK` names exists."""

import os
import time

_time_ns = time.time_ns
time.time_ns = lambda: _time_ns() - 3600 * 10**9 * os.path.exists(os.environ["STEP_BACK"])
time.time = lambda: time.time_ns() / 10**9
