# The tests link these objects too, with faults added.
add_library(dowel_commands OBJECT bench.c cache_line.c checks.c curves.c descendants.c
    device_checks.c forwarder.c info.c json.c main.c options.c plot.c pmi_server.c run.c spawn.c
    supervisor.c
    check.c check/atomics.c check/checker.c check/collectives.c check/report.c check/sizes.c
    check/steps.c check/transfers.c check/watchdog.c)
target_include_directories(dowel_commands PRIVATE .)
target_link_libraries(dowel_commands PUBLIC dowel_internal m)
dowel_strict(dowel_commands)

add_executable(dowel_cli)
set_target_properties(dowel_cli PROPERTIES OUTPUT_NAME dowel)
target_link_libraries(dowel_cli PRIVATE dowel_commands)
install(TARGETS dowel_cli)

# Draws docs/ratios.svg with the command's plotter. The tests and `./dev tables` build it.
add_executable(draw_ratios EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/ratios.c options.c plot.c)
target_include_directories(draw_ratios PRIVATE .)
target_link_libraries(draw_ratios PRIVATE m)
dowel_strict(draw_ratios)
