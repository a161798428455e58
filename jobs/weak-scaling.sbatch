#!/bin/bash
# Times SAMPLES a rank on 1, 2, 4, ... ranks and on all tasks, and writes FOLDER/weak.csv:
#   jobs/submit -n 64 --exclusive jobs/weak-scaling.sbatch scaling 1e6 blobs --n-features 8
# The arguments are FOLDER SAMPLES KIND [OPTIONS OF generate] [-- OPTIONS OF THE METHOD], where
# KIND is blobs, block-model, views or cmse. See docs/scaling.md.
#SBATCH --job-name=hpcspec-weak-scaling --ntasks=4 --time=1:00:00
source "${HPCSPEC_JOBS:-jobs}/scaling.sh" || exit
measure_scaling weak "$@"
