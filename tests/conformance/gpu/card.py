"""What identify.py found, as run.py hands it to every part."""

import json
import os

CARD = json.loads(os.environ["TEST_CARD"])
