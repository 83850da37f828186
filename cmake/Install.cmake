# The headers and the package files. Every path in them is relative, so a prefix can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dowel)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}")

configure_file(cmake/dowel.pc.in dowel.pc @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/dowelConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)

install(DIRECTORY include/dowel DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${PROJECT_BINARY_DIR}/dowel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES cmake/dowelConfig.cmake ${PROJECT_BINARY_DIR}/dowelConfigVersion.cmake
        DESTINATION ${package_dir})
install(EXPORT dowelTargets NAMESPACE dowel:: DESTINATION ${package_dir})
