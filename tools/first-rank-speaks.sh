#!/bin/sh
# Run a command as one rank of a job, and keep only the first rank's standard output.
[ "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}" = 0 ] || exec >/dev/null
exec "$@"
