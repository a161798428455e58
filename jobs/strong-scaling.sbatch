#!/bin/bash
# Times the same SAMPLES on 1, 2, 4, ... ranks and on all tasks, and writes FOLDER/strong.csv:
#   jobs/submit -n 64 --exclusive jobs/strong-scaling.sbatch scaling 1e7 block-model
# The arguments are FOLDER SAMPLES KIND [OPTIONS OF generate] [-- OPTIONS OF THE METHOD], where
# KIND is blobs, block-model, views, cmse or pencil. See docs/scaling.md.
#SBATCH --job-name=hpcspec-strong-scaling --ntasks=4 --time=1:00:00
source "${HPCSPEC_JOBS:-jobs}/scaling.sh" || exit
measure_scaling strong "$@"
