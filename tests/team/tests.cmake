dowel_cmocka_test(team/wakeups)
target_link_options(test_team_wakeups PRIVATE
    LINKER:--wrap=dw_futex_wait,--wrap=dw_team_depart,--wrap=dw_broadcast)

dowel_cmocka_test(team/exchanges)
target_compile_definitions(test_team_exchanges PRIVATE HAVE_FABRIC=$<BOOL:${FABRIC_LIBRARY}>)
# Or each rank reads all debugging information at its exit, to excuse libfabric's leak.
set_tests_properties(team.exchanges PROPERTIES ENVIRONMENT ASAN_OPTIONS=symbolize=0)

# These take the place of the library's own.
add_library(counted_collectives OBJECT)
foreach(file allgather arrivals barrier broadcast ibarrier reduce reduce_slices step)
    target_sources(counted_collectives PRIVATE ${PROJECT_SOURCE_DIR}/src/coll/${file}.c)
endforeach()
target_compile_options(counted_collectives PRIVATE -include ${here}/team/counted_flags.h)
target_link_libraries(counted_collectives PRIVATE dowel_internal)
dowel_cmocka_test(team/trees counted_collectives ${CMAKE_DL_LIBS})
target_link_options(test_team_trees PRIVATE LINKER:--wrap=sched_getaffinity)

foreach(suite collectives mistakes)
    dowel_test(team.${suite}.crowded
        env DOWEL_TEST_CROWDED=1 DOWEL_TEST_THINNING=10 $<TARGET_FILE:test_team_${suite}>)
endforeach()
