"""The releases that freeze.py has frozen."""

import json
from pathlib import Path

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))


def frozen_json(release, name):
    return json.loads((release / f"{name}.json").read_text("utf-8"))
