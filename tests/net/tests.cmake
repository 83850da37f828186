# Local links, and across nodes.

dowel_cmocka_test(net/local_jobs)
dowel_cmocka_test(net/local_links)
dowel_cmocka_test(net/peers)

find_library(FABRIC_LIBRARY libfabric.so.1)
if(NOT FABRIC_LIBRARY)
    dowel_skipped_test(net "libfabric is not installed")
    return()
endif()

foreach(path net/backlog net/children net/faults net/guards net/kept net/parked net/pinning
        net/silence net/tables net/traffic)
    dowel_cmocka_test(${path})
endforeach()

dowel_test(net.remote_peers env ASAN_OPTIONS=symbolize=0 $<TARGET_FILE:test_net_peers> fabric)

target_compile_definitions(test_gmem_lock_costs PRIVATE WITH_FABRIC)
target_compile_definitions(test_gmem_lock_exclusion PRIVATE WITH_FABRIC)

# A launcher ends a job in which a rank dies, so the second list does not run under one.
foreach(name gmem_accumulate gmem_bad_input gmem_lifecycle gmem_nonblocking gmem_random
        gmem_transfer gmem_views team_collectives team_split)
    list(APPEND suites $<TARGET_FILE:test_${name}>)
endforeach()
set(harsh_suites $<TARGET_FILE:test_job_faults> $<TARGET_FILE:test_team_mistakes>
    $<TARGET_FILE:test_gmem_atomics> $<TARGET_FILE:test_gmem_signals>)
set(run_suites ${here}/net/suites.sh)
set(thinly env DOWEL_TEST_THINNING=20)
set(hosts ${here}/support/hosts.sh 2)

if(NOT DOWEL_SANITIZE STREQUAL thread)
    dowel_test(net.waits env ASAN_OPTIONS=symbolize=0 DOWEL_TEST_RANKS_PER_NODE=-2
        $<TARGET_FILE:test_gmem_waits>)
    dowel_test(net.backlog_costs env ASAN_OPTIONS=symbolize=0 DOWEL_TEST_RANKS_PER_NODE=1
        $<TARGET_FILE:test_gmem_backlog_costs>)
    dowel_cmocka_test(net/losses)
    target_link_options(test_net_losses PRIVATE LINKER:--wrap=dw_net_send)
    dowel_cmocka_test(net/shortages)
    target_link_options(test_net_shortages PRIVATE
        LINKER:--wrap=dw_burst_realloc,--wrap=dw_request_create)
endif()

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
    set_tests_properties(net.backlog net.children net.faults net.guards net.kept net.losses
        net.parked net.shortages net.suites net.tables net.traffic
        PROPERTIES ENVIRONMENT ASAN_OPTIONS=symbolize=0)
    set_tests_properties(gmem.lock_costs gmem.lock_exclusion net.silence
        PROPERTIES ENVIRONMENT ASAN_OPTIONS=symbolize=0)
    return()
endif()
target_compile_definitions(test_net_local_jobs PRIVATE WITH_FABRIC)
dowel_test(net.suites env DOWEL_TEST_THINNING=4 DOWEL_TRANSPORT=fabric
    ${run_suites} ${suites} ${harsh_suites})
dowel_test(net.suites_on_interleaved_nodes ${thinly} DOWEL_TEST_RANKS_PER_NODE=-3
    ${run_suites} ${suites} ${harsh_suites} $<TARGET_FILE:test_gmem_limits>)
dowel_test(net.suites_on_attached_memory ${thinly} DOWEL_TEST_RANKS_PER_NODE=-2 DOWEL_TEST_ATTACHED=1
    ${run_suites} $<TARGET_FILE:test_gmem_signals> $<TARGET_FILE:test_gmem_views>)
dowel_test(net.remote_peers_on_rxm env FI_PROVIDER=tcp $<TARGET_FILE:test_net_peers> fabric briefly)
dowel_test(net.suites_on_rxm ${thinly} DOWEL_TEST_RANKS_PER_NODE=2 FI_PROVIDER=tcp
    ${run_suites} ${suites} $<TARGET_FILE:test_net_faults> $<TARGET_FILE:test_net_guards>)

# On the double of libfabric. It binds the real one deeply, which no sanitizer allows.
if(fabric_FOUND)
    add_library(fabric_double SHARED net/double/domain.c net/double/endpoint.c net/double/offers.c)
    set_target_properties(fabric_double PROPERTIES OUTPUT_NAME fabric SOVERSION 1
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/doubles/fabric)
    target_include_directories(fabric_double PRIVATE ${fabric_INCLUDE_DIRS})
    target_compile_definitions(fabric_double PRIVATE REAL_LIBFABRIC="${FABRIC_LIBRARY}")
    target_link_libraries(fabric_double PRIVATE ${CMAKE_DL_LIBS})
    set(on_double LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fabric_double>)
    set(doubled_cards cxi efa opx psm2 verbs)

    add_executable(test_net_providers net/providers.c)
    target_link_libraries(test_net_providers PRIVATE test_support)
    dowel_test(net.providers env ${on_double} $<TARGET_FILE:test_net_providers>)
    # Naming the devices rules out TCP.
    foreach(card ${doubled_cards})
        dowel_test(net.suites_on_${card}_double env ${on_double} DOWEL_TEST_CARDS=${card}
            DOWEL_INTERFACE=cxi0,cxi1,rdmap0s6,rdmap1s6,hfi1_0,psm2,mlx5_0,mlx5_1
            DOWEL_TEST_THINNING=100 DOWEL_TEST_RANKS_PER_NODE=1 ${run_suites} ${suites})
    endforeach()
    dowel_test(net.signals_on_efa_double env ${on_double} DOWEL_TEST_CARDS=efa
        DOWEL_INTERFACE=rdmap0s6,rdmap1s6 DOWEL_TEST_THINNING=100 DOWEL_TEST_RANKS_PER_NODE=1
        $<TARGET_FILE:test_gmem_signals>)
else()
    dowel_skipped_test(net.providers "libfabric-dev is not installed")
endif()

# That leaves udp;ofi_rxd, which can lose messages.
dowel_test(net.lossy_provider env DOWEL_TRANSPORT=fabric
    FI_PROVIDER=^tcp,net,sockets,shm,psm2,psm3,verbs,efa,cxi,opx,ucx ${dowel} run -n 2 ${rank})
set_tests_properties(net.lossy_provider PROPERTIES
    PASS_REGULAR_EXPRESSION "FI_PROVIDER does not name it|libfabric has no provider")

set(DOWEL_TEST_LIBFABRIC2 "" CACHE FILEPATH "A libfabric.so.1 of release 2, to test with as well")
if(DOWEL_TEST_LIBFABRIC2)
    get_filename_component(folder ${DOWEL_TEST_LIBFABRIC2} DIRECTORY)
    dowel_test(net.suites_on_libfabric2 ${thinly} DOWEL_TEST_RANKS_PER_NODE=1
        LD_LIBRARY_PATH=${folder} ${run_suites} ${suites} $<TARGET_FILE:test_net_faults>
        $<TARGET_FILE:test_net_guards> $<TARGET_FILE:test_net_kept> $<TARGET_FILE:test_net_parked>
        $<TARGET_FILE:test_net_silence> $<TARGET_FILE:test_net_traffic>)
else()
    dowel_skipped_test(net.suites_on_libfabric2 "libfabric 2 comes through micromamba")
endif()

dowel_test(net.suites_under_openmpi ${thinly} ${hosts} ${run_suites} -l mpirun.openmpi ${suites})
dowel_test(net.suites_under_mpich ${thinly} ${hosts} ${run_suites} -l mpiexec.mpich ${suites})
foreach(name addresses links routes)
    add_executable(test_net_${name} net/${name}.c)
    target_link_libraries(test_net_${name} PRIVATE test_support)
endforeach()
dowel_test(net.addresses ${here}/support/hosts.sh 3 $<TARGET_FILE:test_net_addresses>)
dowel_test(net.links ${hosts} $<TARGET_FILE:test_net_links>)
dowel_test(net.routes ${hosts} $<TARGET_FILE:test_net_routes>)
dowel_test(net.cut_off ${hosts} ${here}/net/cut_off.sh ${rank})

dowel_test(net.guest ${here}/support/soft_roce.sh ${PROJECT_BINARY_DIR}/guest-kernel
    env DOWEL_TEST_THINNING=50 DOWEL_TEST_RANKS_PER_NODE=1 ${run_suites}
    $<TARGET_FILE:test_net_pinning> $<TARGET_FILE:test_net_backlog> ${suites}
    $<TARGET_FILE:test_share_random>)
set_tests_properties(net.guest PROPERTIES PROCESSORS 2 COST 100)
