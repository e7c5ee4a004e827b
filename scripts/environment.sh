# Sourced by the scripts beside it. Moves to the root of the checkout and puts .venv, made if missing, on PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

find_python() {
  local python
  for python in python3 python3.{11..15} python; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  echo "$0: needs Python 3.11 or later on PATH" >&2
  return 1
}

# install_project [EXTRA]: an editable install at the pinned versions, unless nothing changed since the last.
install_project() {
  local extra=${1:-} wanted
  local stamp=.venv/installed${extra:+-$extra}
  wanted=$(cat pyproject.toml constraints.txt | cksum)
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  echo "Installing lakeferry${extra:+[$extra]} into .venv" >&2
  pip_install --constraint constraints.txt --editable ".${extra:+[$extra]}"
  echo "$wanted" | tee .venv/installed >"$stamp" # An install with an extra also serves those who need none.
}

pip_install() {
  python -c 'import pip' 2>/dev/null || python -m ensurepip >/dev/null # uv makes environments without pip.
  # Compiling all of Spark and Arrow would take longer than installing them.
  python -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}

if [[ ! -x .venv/bin/python ]]; then
  python=$(find_python)
  "$python" -m venv .venv
fi
unset PYTHONDONTWRITEBYTECODE # Or each start of the program would compile it anew.
export PATH=$PWD/.venv/bin:$PATH
