#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing. That needs root.
set -euo pipefail
missing=()
for package; do
  dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
    missing+=("$package")
done
[ "${#missing[@]}" != 0 ] || exit 0
[ "$(id -u)" = 0 ] || { echo "first run: sudo apt-get install ${missing[*]}" >&2; exit 2; }

# Debian starts a server as it installs it, unless this file forbids that. Tests start their own.
if [ ! -e /usr/sbin/policy-rc.d ]; then
  trap 'rm /usr/sbin/policy-rc.d' EXIT
  printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
  chmod +x /usr/sbin/policy-rc.d
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
