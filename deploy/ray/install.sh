#!/usr/bin/env bash
# Install pacecar in ~/.pacecar, on a machine that `ray up` has copied the source to.
set -euo pipefail
cd ~/.pacecar
chmod 700 .

if [ ! -x venv/bin/pip ]; then
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "pacecar needs Python 3.11 or later, but $HOSTNAME has $(python3 --version)" >&2
    exit 1
  fi
  python3 -c 'import ensurepip' 2>/dev/null || source/deploy/ray/apt.sh python3-venv
  python3 -m venv venv
fi

install() { venv/bin/pip install --quiet --constraint source/requirements.lock "$@"; }
if ! nvidia-smi --list-gpus &>/dev/null; then
  install torch --no-deps --index-url https://download.pytorch.org/whl/cpu ||
    echo "Could not get torch's CPU build; taking the CUDA build, of several GB." >&2
fi
rm -rf source/build
install './source[cluster]'

# Ray knows a machine by the address that it reached it at, which is not always its default route.
read -r _ _ address _ <<<"$SSH_CONNECTION"
cat >env.sh <<END
export PATH=~/.pacecar/venv/bin:\$PATH
export PACECAR_NODE_ADDRESS=$address
export RAY_AUTH_MODE=token
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
export RAY_JOB_STOP_WAIT_TIME_S=600  # to save in; Ray would kill a run after 3 seconds
# Ray would serve its own metrics to anyone, without the token.
export RAY_enable_metrics_collection=0 AUTOSCALER_METRIC_PORT=-1 DASHBOARD_METRIC_PORT=-1
END

# Every command of Ray's reads ~/.bashrc, and `ray down` needs to find `ray` through it.
line='[ -f ~/.pacecar/env.sh ] && . ~/.pacecar/env.sh'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
