add_executable(dowel_cli bench.c curves.c info.c json.c keeper.c line.c main.c options.c plot.c
    pmi_server.c relay.c run.c spawn.c survey.c survey_devices.c sweep.c)
set_target_properties(dowel_cli PROPERTIES OUTPUT_NAME dowel)
target_link_libraries(dowel_cli PRIVATE dowel_internal m)
dowel_strict(dowel_cli)
install(TARGETS dowel_cli)
