#!/usr/bin/env bash
# Installs transformers, and the trl package for its copies of real chat templates, into $1.
set -euo pipefail
[ -e "$1/ready" ] && exit
python3 -m venv --clear "$1"
"$1/bin/pip" install --quiet --no-compile transformers==5.27.1 jinja2
"$1/bin/pip" install --quiet --no-compile --no-deps --target "$1/templates" trl==1.21.0
touch "$1/ready"
