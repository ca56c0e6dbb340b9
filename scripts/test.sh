#!/usr/bin/env bash
# Set everything up, and run the quick tests, or else pytest with these arguments.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up tests --requirement requirements.txt --editable .
cd "$root"
exec python scripts/run_tests.py "$@"
