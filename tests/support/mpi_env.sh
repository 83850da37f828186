# shellcheck shell=bash
# Lets the MPIs run as root and on few cores, and keeps them off the machine's own network.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_mtl=^ofi,psm,psm2
if [ -n "${HOSTS_DIR:-}" ]; then
    # Under hosts.sh.
    export OMPI_MCA_btl=^ofi,openib OMPI_MCA_oob_tcp_if_include=wire0 UCX_TLS=self,sm,tcp
    export OMPI_MCA_plm_rsh_agent=$REMOTE_SHELL PRTE_MCA_plm_ssh_agent=$REMOTE_SHELL
    export HYDRA_IFACE=wire0 HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$REMOTE_SHELL
else
    export OMPI_MCA_btl=^tcp,ofi,openib OMPI_MCA_oob_tcp_if_include=lo UCX_TLS=self,sm
    export HYDRA_IFACE=lo
fi
