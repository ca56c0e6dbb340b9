# Sourced by the scripts beside it. `set_up NAME PIP_ARGUMENTS...` makes the project's virtual
# environment if there is none, installs into it unless that was done before, and activates it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "error: nanoinfer needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
    return 1
}

set_up() {
    local python=$venv/bin/python
    "$python" -c '' 2>/dev/null || python=$(find_python)
    "$python" "$root/scripts/install.py" "$@"
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}
