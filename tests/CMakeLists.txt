find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
    message(STATUS "No tests: they need cmocka (libcmocka-dev)")
    return()
endif()
find_package(PkgConfig QUIET)

add_library(test_expect STATIC support/expect.c support/fake_domain.c support/plain.c)
target_include_directories(test_expect PUBLIC .)
target_link_libraries(test_expect PUBLIC dowel_internal)
target_compile_options(test_expect PUBLIC -ffp-contract=off)

add_library(test_support STATIC support/cgroup.c support/job.c support/launched.c)
target_include_directories(test_support PUBLIC ${CMOCKA_INCLUDE_DIR})
target_link_libraries(test_support PUBLIC test_expect ${CMOCKA_LIBRARY})

function(dowel_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    # No test has a GPU read ordinary memory, so caches watch on any machine.
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200
        ENVIRONMENT DOWEL_HMM=unused)
    # The longest start first, so that none is left running alone.
    if(name MATCHES "^(proof.failures|team.internode|net.(suites|silence)|release.(arm|packages))$")
        set_tests_properties(${name} PROPERTIES COST 50)
    endif()
endfunction()

# folder/file.c becomes the test folder.file, and the program test_folder_file.
function(dowel_cmocka_test path)
    string(REPLACE / _ program test_${path})
    string(REPLACE / . name ${path})
    add_executable(${program} ${path}.c)
    target_link_libraries(${program} PRIVATE test_support ${ARGN})
    dowel_test(${name} ${program})
endfunction()

function(dowel_skipped_test name why)
    dowel_test(${name} sh -c "echo 'skipped: ${why}' && exit 77")
endfunction()

macro(find_module prefix module)
    if(PKG_CONFIG_FOUND)
        pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${module})
    endif()
endmacro()

foreach(path simd/handover os/cancel os/environment os/memory_limits simd/kernels
        os/helper util/opts util/setting util/thread
        gmem/accumulate gmem/bad_input gmem/lifecycle gmem/limits gmem/nonblocking gmem/random
        gmem/transfer gmem/tuned gmem/views
        job/faults job/intruder job/startup pool/banks pool/pool
        team/collectives team/mistakes team/split tool/stats)
    dowel_cmocka_test(${path})
endforeach()
dowel_cmocka_test(gmem/attach)
target_link_options(test_gmem_attach PRIVATE LINKER:--wrap=process_vm_readv,--wrap=process_vm_writev
    LINKER:--wrap=dw_net_register)
# As in net/tests.cmake, TSan is spared an owner that contends with its own helper.
if(NOT DOWEL_SANITIZE STREQUAL thread)
    set(suites_on_attached signals transfer)
    if(NOT DOWEL_SANITIZE)
        list(APPEND suites_on_attached accumulate atomics nonblocking random views)
    endif()
    foreach(name ${suites_on_attached})
        dowel_test(gmem.${name}_attached env DOWEL_TEST_ATTACHED=1 DOWEL_TEST_THINNING=40
            $<TARGET_FILE:test_gmem_${name}>)
    endforeach()
endif()
dowel_cmocka_test(gmem/atomics)
dowel_cmocka_test(gmem/gaps)
dowel_cmocka_test(gmem/signals)
dowel_cmocka_test(gmem/room)
dowel_cmocka_test(gmem/footprint)
dowel_cmocka_test(pool/memlock)
dowel_cmocka_test(pool/retention)
dowel_cmocka_test(pool/shareable)
dowel_cmocka_test(share/mapped)
dowel_cmocka_test(share/process)
# Or each rank reads all debugging information at its exit, to excuse libfabric's leak.
set_tests_properties(gmem.attach gmem.footprint PROPERTIES ENVIRONMENT ASAN_OPTIONS=symbolize=0)
target_link_options(test_gmem_room PRIVATE LINKER:--wrap=madvise,--wrap=getcpu)
target_link_options(test_pool_memlock PRIVATE
    LINKER:--wrap=dw_memlock_limit,--wrap=dw_memlock_pinned,--wrap=dw_now)
target_link_options(test_pool_retention PRIVATE LINKER:--wrap=dw_now)
foreach(allocator malloc calloc realloc reallocarray aligned_alloc)
    target_link_options(test_gmem_tuned PRIVATE LINKER:--wrap=${allocator})
endforeach()

dowel_cmocka_test(gmem/waits)
target_link_options(test_gmem_waits PRIVATE LINKER:--wrap=dw_futex_wait)

dowel_cmocka_test(gmem/lock_exclusion)
dowel_cmocka_test(gmem/lock_trees)
dowel_cmocka_test(os/burst)
dowel_cmocka_test(gmem/backlog_costs)
target_link_options(test_gmem_backlog_costs PRIVATE
    LINKER:--wrap=dw_request_release,--wrap=dw_interval_next,--wrap=dw_backlogs_retry)

dowel_cmocka_test(gmem/lock_costs)
target_link_options(test_gmem_lock_costs PRIVATE
    LINKER:--wrap=dw_team_sleep,--wrap=dw_net_wait,--wrap=dw_protocol_step,--wrap=fcntl)

find_module(pmix pmix)
if(pmix_FOUND)
    dowel_cmocka_test(job/pmix_abi PkgConfig::pmix)
else()
    dowel_skipped_test(job.pmix_abi "pmix.h is not installed")
endif()

find_module(fabric libfabric)
if(fabric_FOUND)
    dowel_cmocka_test(domain/fabric_abi PkgConfig::fabric)
else()
    dowel_skipped_test(domain.fabric_abi "libfabric-dev is not installed")
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(dowel $<TARGET_FILE:dowel_cli>)
set(rank $<TARGET_FILE:test_rank>)
add_executable(test_rank job/rank.c)
target_link_libraries(test_rank PRIVATE dowel::dowel)
dowel_test(job.run ${here}/job/run.sh ${dowel} ${rank})
add_executable(test_counted_rank job/counted_rank.c)
target_link_libraries(test_counted_rank PRIVATE dowel_internal)
target_link_options(test_counted_rank PRIVATE
    LINKER:--wrap=dw_pmi_send,--wrap=dw_unix_send,--wrap=memfd_create,--wrap=mmap)
set(counted_rank $<TARGET_FILE:test_counted_rank>)
dowel_test(job.gather ${here}/job/gather.sh ${counted_rank} 1 ${dowel} run)
dowel_test(source.layers ${here}/source/layers.sh)
dowel_test(tool.scripts ${here}/tool/scripts.sh)
if(TARGET matmul)
    dowel_test(example.matmul ${dowel} run -n 3 $<TARGET_FILE:matmul> 256)
    dowel_test(example.halo ${dowel} run -n 3 $<TARGET_FILE:halo>)
endif()

include(cache/tests.cmake)
include(fuzz/tests.cmake)
include(gpu/tests.cmake)
include(net/tests.cmake)
include(proof/tests.cmake)
include(share/proofs.cmake)
include(shmem/tests.cmake)
include(team/tests.cmake)

dowel_cmocka_test(share/api)
target_link_options(test_share_api PRIVATE
    LINKER:--wrap=process_vm_readv,--wrap=process_vm_writev,--wrap=dw_net_register)
set_tests_properties(share.api PROPERTIES ENVIRONMENT ASAN_OPTIONS=symbolize=0)

foreach(program test_share_api test_gmem_attach test_gmem_room test_gmem_footprint)
    target_compile_definitions(${program} PRIVATE HAVE_FABRIC=$<BOOL:${FABRIC_LIBRARY}>)
endforeach()
if(FABRIC_LIBRARY)
    dowel_cmocka_test(team/internode)
    target_link_options(test_team_internode PRIVATE
        LINKER:--wrap=dw_net_send,--wrap=dw_net_push_all,--wrap=dw_net_rma
        LINKER:--wrap=dw_net_register,--wrap=dw_net_deregister)
else()
    dowel_skipped_test(team.internode "libfabric is not installed")
endif()

# The rest load libraries that no sanitizer has instrumented, or link programs without one.
if(DOWEL_SANITIZE)
    return()
endif()

foreach(mpi ompi-c mpich)
    find_module(${mpi} ${mpi})
    if(${mpi}_FOUND)
        add_executable(test_rank_${mpi} job/rank.c)
        target_compile_definitions(test_rank_${mpi} PRIVATE WITH_MPI)
        target_link_libraries(test_rank_${mpi} PRIVATE dowel::dowel PkgConfig::${mpi})
        set(rank_${mpi} $<TARGET_FILE:test_rank_${mpi}>)
    endif()
endforeach()
dowel_test(launcher.dowel ${here}/job/launcher.sh "${dowel} run" ${rank} ${rank_mpich})
dowel_test(launcher.openmpi ${here}/job/launcher.sh mpirun.openmpi ${rank} ${rank_ompi-c})
dowel_test(launcher.mpich env QUITS=30 ${here}/job/launcher.sh mpiexec.mpich ${rank} ${rank_mpich})
set(hosts ${here}/support/hosts.sh 2)
dowel_test(net.openmpi ${hosts} ${here}/net/launcher.sh mpirun.openmpi ${rank} ${rank_ompi-c})
dowel_test(net.mpich ${hosts} ${here}/net/launcher.sh mpiexec.mpich ${rank} ${rank_mpich})
dowel_test(launcher.inherited ${here}/job/inherited.sh ${dowel} ${rank} ${rank_ompi-c} ${rank_mpich})
if(TARGET dowel-shmem)
    include(shmem/tools.cmake)
endif()
dowel_test(launcher.slurm ${here}/support/slurm.sh ${here}/job/slurm.sh ${dowel} ${rank} ${counted_rank}
    ${ring})
dowel_test(net.gather ${hosts} ${here}/job/gather.sh ${counted_rank} 2
    mpiexec.mpich -hosts host0:6,host1:6)

include(armci/tests.cmake)
include(docs/tests.cmake)
include(os/tests.cmake)
include(release/tests.cmake)
add_executable(test_spoiled_dowel tool/spoiled.c)
target_link_libraries(test_spoiled_dowel PRIVATE dowel_commands)
target_link_options(test_spoiled_dowel PRIVATE LINKER:--wrap=dw_now,--wrap=process_vm_readv)
foreach(call put_at get_at put_strided get_scattered accumulate_at accumulate release swap barrier
        broadcast reduce allreduce allgather allgatherv alltoall atomic signal gmem_attach)
    target_link_options(test_spoiled_dowel PRIVATE LINKER:--wrap=dowel_${call})
endforeach()
dowel_test(tool.check ${here}/tool/check.sh ${dowel} $<TARGET_FILE:test_spoiled_dowel>)
dowel_test(net.check ${hosts} ${here}/tool/check_hosts.sh ${dowel})
if(TARGET hello)
    dowel_test(tool.commands ${here}/tool/commands.sh ${dowel} $<TARGET_FILE:hello>
        $<TARGET_FILE_DIR:cuda_double>)
endif()

if(TARGET dowel-mpqc)
    enable_language(CXX)
    set(plugin $<TARGET_FILE:dowel-mpqc>)
    add_executable(test_mpqc_interface mpqc/interface.cc)
    target_link_libraries(test_mpqc_interface PRIVATE mpqc_sc)
    dowel_test(mpqc.interface ${here}/mpqc/interface.sh ${plugin} $<TARGET_FILE:test_mpqc_interface>)
    foreach(ranks 1 2 3)
        dowel_test(mpqc.energy_${ranks} ${here}/mpqc/energy.sh ${plugin} ${ranks})
    endforeach()
    dowel_test(mpqc.energy_on_two_hosts ${hosts} ${here}/mpqc/energy.sh ${plugin} 4)
else()
    dowel_skipped_test(mpqc "libsc-dev or a C++ compiler is not installed")
endif()
