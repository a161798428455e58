#!/bin/sh
# Run a command with Open MPI or MPICH set up for one machine: any user, more ranks than cores,
# and a quick start. Not for clusters, since it turns their network fabrics off.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_mpi_yield_when_idle=1 MPIR_CVAR_ENABLE_HEAVY_YIELD=1  # A waiting rank gives way.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,ofi,uct,openib,usnic,smcuda
export UCX_MEM_EVENTS=no  # Its memory hooks take 0.4 s to install, and only fabrics use them.
exec "$@"
