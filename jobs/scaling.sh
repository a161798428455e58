# What the two scaling jobs share.
# shellcheck shell=bash

source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# measure_scaling strong|weak ARGUMENT...
measure_scaling() {
    exec "$PYTHON" "$JOBS/scaling.py" "${LAUNCHER[@]/#/--launcher=}" --cores "$SLURM_NTASKS" \
        --no-more-ranks --mode "$@"
}
