# shellcheck shell=bash
# Lets the MPIs run as root and on few cores, and keeps them off the network.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_btl=^tcp,ofi,openib OMPI_MCA_mtl=^ofi,psm,psm2 OMPI_MCA_oob_tcp_if_include=lo
export UCX_TLS=self,sm HYDRA_IFACE=lo
