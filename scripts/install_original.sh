#!/usr/bin/env bash
# Installs the original MegEngine 1.13 or MXNet 1.9.1 into a new virtual environment, as a black box for `make parity`.
# Only its bytecode is kept, so that no traceback or editor can show its source.
set -euo pipefail

target=${1:?usage: install_original.sh FOLDER [megengine|mxnet]}
name=${2:-megengine}
case $name in
    megengine) wanted=(megengine==1.13.0 'opencv-python<4.9') ;;
    mxnet) wanted=(mxnet==1.9.1 scipy) ;;
    *) echo "There is no original named $name" >&2; exit 1 ;;
esac
if [ -e "$target" ]; then
    echo "$target exists already; remove it to install again" >&2
    exit 1
fi
if [ "$(uname -sm)" != "Linux x86_64" ]; then
    echo "This script installs $name on x86-64 Linux only; use: make parity ORIGINAL=PYTHON MXNET=PYTHON" >&2
    exit 1
fi

# The original has no wheel for a later Python.
python=
for candidate in python3.10 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10.*/bin/python "$(uv python find 3.10 2>/dev/null)"; do
    if "$candidate" -c '' 2>/dev/null; then
        python=$candidate
        break
    fi
done
if [ -z "$python" ]; then
    echo "$name needs Python 3.10; install it, or use: make parity ORIGINAL=PYTHON MXNET=PYTHON" >&2
    exit 1
fi

# Half an installation must not pass for a whole one.
trap 'rm -rf "$target"' EXIT
"$python" -m venv "$target"
"$target/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    "${wanted[@]}" 'numpy<1.24' 'setuptools<70'
packages=("$target"/lib/python3.10/site-packages/"$name")
[ "$name" = mxnet ] || packages+=("${packages[0]}lite")
"$target/bin/python" -W ignore -m compileall -qq -b "${packages[@]}"
find "${packages[@]}" -type f \( -name '*.py' -o -name '*.h' -o -name '*.inl' \) -delete
"$target/bin/python" -c "import $name; print('Installed $name', $name.__version__)"
trap - EXIT
