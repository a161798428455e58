#!/bin/bash
# A job array over the values of one option. Task I takes the I-th value, counting from 1, and
# writes FOLDER/run-I.h5 and its summary FOLDER/run-I.json:
#   jobs/submit --array=1-3 jobs/sweep.sbatch sweep --neighbors 5 10 20 -- cluster cells.h5 -k 10
#SBATCH --job-name=hpcspec-sweep --ntasks=4 --time=1:00:00
source "${HPCSPEC_JOBS:-jobs}/common.sh" || exit

folder=$1 option=$2 values=()
for word in "${@:3}"; do
    [[ $word != -- ]] || break
    values+=("$word")
done
count=${#values[@]}
command=("${@:count+4}")
((count && ${#command[@]})) && [[ $option == -* ]] ||
    refuse "give FOLDER OPTION VALUE... -- COMMAND ARGUMENT..."

task=${SLURM_ARRAY_TASK_ID:-0}
((1 <= task && task <= count)) || refuse "$count values need --array=1-$count"
if ((SLURM_ARRAY_TASK_COUNT < count)); then
    echo "hpcspec job: warning: this array runs $SLURM_ARRAY_TASK_COUNT of the $count values" >&2
fi

mkdir -p -- "$folder"
run=$(realpath -- "$folder")/run-$task
printf 'run-%s: %s %s\n' "$task" "$option" "${values[task - 1]}"
run_to_json "$run.json" "$SLURM_NTASKS" "${command[@]}" "$option" "${values[task - 1]}" -o "$run.h5"
