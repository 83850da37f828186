# Across nodes.

find_library(FABRIC_LIBRARY libfabric.so.1)
if(NOT FABRIC_LIBRARY)
    dowel_skipped_test(net "libfabric is not installed")
    return()
endif()

foreach(path net/backlog net/faults net/guards net/pinning net/traffic)
    dowel_cmocka_test(${path})
endforeach()

# A launcher ends a job in which a rank dies, so the second list does not run under one.
foreach(name gmem_accumulate gmem_bad_input gmem_lifecycle gmem_nonblocking gmem_random
        gmem_transfer gmem_views team_collectives team_split)
    list(APPEND suites $<TARGET_FILE:test_${name}>)
endforeach()
set(harsh_suites $<TARGET_FILE:test_job_faults> $<TARGET_FILE:test_team_mistakes>)
set(run_suites ${here}/net/suites.sh)
set(thinly env DOWEL_TEST_THINNING=20)
set(hosts ${here}/support/hosts.sh 2)

# TSan cannot see an order that runs through another process, and so takes the helper's writes to a
# part for races with its owner. It gets the suites in which the owner leaves its part alone.
if(DOWEL_SANITIZE STREQUAL thread)
    dowel_test(net.suites ${thinly} DOWEL_TRANSPORT=fabric ${run_suites}
        $<TARGET_FILE:test_gmem_nonblocking> $<TARGET_FILE:test_gmem_views>
        $<TARGET_FILE:test_team_split>)
    return()
endif()
if(DOWEL_SANITIZE)
    dowel_test(net.suites ${thinly} DOWEL_TRANSPORT=fabric ${run_suites} ${suites} ${harsh_suites})
    # Or each rank reads all debugging information at its exit, to excuse libfabric's leak.
    set_tests_properties(net.backlog net.faults net.guards net.suites net.traffic
        PROPERTIES ENVIRONMENT ASAN_OPTIONS=symbolize=0)
    return()
endif()
dowel_test(net.suites env DOWEL_TEST_THINNING=4 DOWEL_TRANSPORT=fabric
    ${run_suites} ${suites} ${harsh_suites})
dowel_test(net.suites_on_interleaved_nodes ${thinly} DOWEL_TEST_RANKS_PER_NODE=-3
    ${run_suites} ${suites} ${harsh_suites} $<TARGET_FILE:test_gmem_limits>)
dowel_test(net.suites_on_rxm ${thinly} DOWEL_TEST_RANKS_PER_NODE=2 FI_PROVIDER=tcp
    ${run_suites} ${suites} $<TARGET_FILE:test_net_faults> $<TARGET_FILE:test_net_guards>)

set(DOWEL_TEST_LIBFABRIC2 "" CACHE FILEPATH "A libfabric.so.1 of release 2, to test with as well")
if(DOWEL_TEST_LIBFABRIC2)
    get_filename_component(folder ${DOWEL_TEST_LIBFABRIC2} DIRECTORY)
    dowel_test(net.suites_on_libfabric2 ${thinly} DOWEL_TEST_RANKS_PER_NODE=1
        LD_LIBRARY_PATH=${folder} ${run_suites} ${suites} $<TARGET_FILE:test_net_faults>
        $<TARGET_FILE:test_net_guards> $<TARGET_FILE:test_net_traffic>)
else()
    dowel_skipped_test(net.suites_on_libfabric2 "libfabric 2 comes through micromamba")
endif()

dowel_test(net.suites_under_openmpi ${thinly} ${hosts} ${run_suites} -l mpirun.openmpi ${suites})
dowel_test(net.suites_under_mpich ${thinly} ${hosts} ${run_suites} -l mpiexec.mpich ${suites})
dowel_test(net.cut_off ${hosts} ${here}/net/cut_off.sh ${rank})

find_module(fabric libfabric)
if(fabric_FOUND)
    dowel_cmocka_test(net/abi PkgConfig::fabric)
else()
    dowel_skipped_test(net.abi "libfabric-dev is not installed")
endif()
dowel_test(net.guest ${here}/support/soft_roce.sh ${PROJECT_BINARY_DIR}/guest-kernel
    env DOWEL_TEST_THINNING=50 DOWEL_TEST_RANKS_PER_NODE=1 ${run_suites}
    $<TARGET_FILE:test_net_pinning> $<TARGET_FILE:test_net_backlog> ${suites})
set_tests_properties(net.guest PROPERTIES PROCESSORS 2 COST 100)
