#!/usr/bin/env bash
# apt.sh PACKAGE: install a package, but keep it from starting a service of its own, which would
# take the port and have no password.
set -Eeuo pipefail

as_root() { if ((UID)); then sudo --non-interactive "$@"; else "$@"; fi; }
apt() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"; }
package=$1
trap 'echo "Install $package on $HOSTNAME, or let $USER use sudo without a password." >&2' ERR

if [[ -d /run/systemd/system && $package != python3-* ]]; then
  as_root systemctl mask "$package.service"
fi
apt update || true  # a new machine's own update may hold the lock
apt install --no-install-recommends "$package"
