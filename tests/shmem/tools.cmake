# The layer's compiler wrappers, and its launchers.

set(ring $<TARGET_FILE:test_shmem_ring>)
set(launch_ring ${here}/shmem/tools_launcher.sh ${ring})
add_executable(test_shmem_ring shmem/tools_ring.c)
target_link_libraries(test_shmem_ring PRIVATE dowel::shmem)

dowel_test(shmem.tools ${here}/shmem/tools.sh ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/dowel/shmem/bin)
dowel_test(shmem.launcher_dowel ${launch_ring} ${dowel} run)
dowel_test(shmem.launcher_openmpi ${launch_ring} mpirun.openmpi)
dowel_test(shmem.launcher_mpich ${launch_ring} mpiexec.mpich)
dowel_test(shmem.launcher_hosts ${hosts} ${launch_ring} mpiexec.mpich -hosts host0:2,host1:2)
