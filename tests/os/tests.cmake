# Dowel in somebody else's process. A sanitizer changes the frames, the heap and the loader.

dowel_cmocka_test(os/stack)
target_link_options(test_os_stack PRIVATE LINKER:-z,now)
if(FABRIC_LIBRARY)
    dowel_test(os.stack_over_tcp env DOWEL_TEST_RANKS_PER_NODE=3 $<TARGET_FILE:test_os_stack>)
endif()

add_executable(test_plugin_host os/plugin_host.c)
target_link_libraries(test_plugin_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_library(test_static_tls MODULE os/static_tls.c)
foreach(library dowel dowel_static)
    add_library(test_plugin_${library} MODULE os/plugin.c)
    target_link_libraries(test_plugin_${library} PRIVATE ${library})
    set(host timeout 60 ${dowel} run -n 2 $<TARGET_FILE:test_plugin_host>
        $<TARGET_FILE:test_plugin_${library}>)
    dowel_test(os.plugin_${library} ${host})
    dowel_test(os.plugin_${library}_late ${host} $<TARGET_FILE:test_static_tls>)
    if(FABRIC_LIBRARY)
        dowel_test(os.plugin_${library}_over_tcp env DOWEL_TRANSPORT=fabric ${host})
    endif()
endforeach()
