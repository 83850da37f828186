# Installs the layer. Its header and tools have other implementations' names, so they go in a prefix
# of their own, which the build tree has too.
set(prefix ${CMAKE_INSTALL_LIBDIR}/dowel/shmem)
set(built_prefix ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/dowel/shmem)
set(headers ${PROJECT_SOURCE_DIR}/integrations/shmem/include)

add_library(dowel::shmem ALIAS dowel-shmem)
set_target_properties(dowel-shmem PROPERTIES EXPORT_NAME shmem)
install(TARGETS dowel-shmem EXPORT dowelTargets INCLUDES DESTINATION ${prefix}/include)
install(DIRECTORY ${headers} DESTINATION ${prefix})
configure_file(dowel-shmem.pc.in dowel-shmem.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dowel-shmem.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

foreach(name oshcc oshc++ oshcxx oshCC)
    configure_file(oshcc.sh ${built_prefix}/bin/${name} @ONLY)
    install(PROGRAMS ${built_prefix}/bin/${name} DESTINATION ${prefix}/bin)
endforeach()
file(CREATE_LINK ${headers} ${built_prefix}/include SYMBOLIC)

if(TARGET dowel_cli)
    file(RELATIVE_PATH tools_to_bin ${built_prefix}/bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    configure_file(oshrun.sh ${built_prefix}/bin/oshrun @ONLY)
    file(RELATIVE_PATH tools_to_bin ${CMAKE_INSTALL_FULL_LIBDIR}/dowel/shmem/bin
         ${CMAKE_INSTALL_FULL_BINDIR})
    configure_file(oshrun.sh oshrun @ONLY)
    install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/oshrun DESTINATION ${prefix}/bin)
endif()
