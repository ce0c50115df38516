"""Apart from `verdict`, which a hook loads, since it needs `typing`."""

from typing import Literal

Verdict = Literal["below_floor", "unverified", "failed", "approved"]
