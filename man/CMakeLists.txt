find_program(AWK NAMES awk mawk gawk NO_CMAKE_FIND_ROOT_PATH)
if(NOT AWK)
    message(STATUS "No manual pages: they need awk")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/dowel/*.h)
foreach(command main run info check bench)
    list(APPEND sources ${PROJECT_SOURCE_DIR}/cli/${command}.c)
endforeach()
add_custom_command(OUTPUT written
    COMMAND ${CMAKE_COMMAND} -E remove_directory pages
    COMMAND ${CMAKE_COMMAND} -E make_directory pages/man1 pages/man3
    COMMAND ${AWK} -v out=pages -v version=${PROJECT_VERSION}
            -f ${CMAKE_CURRENT_SOURCE_DIR}/pages.awk ${sources}
    COMMAND ${CMAKE_COMMAND} -E touch written
    DEPENDS pages.awk ${sources} COMMENT "Writing the manual pages" VERBATIM)
add_custom_target(dowel_manual ALL DEPENDS written)
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pages/ DESTINATION ${CMAKE_INSTALL_MANDIR})

install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC
        PATTERN CMakeLists.txt EXCLUDE)
