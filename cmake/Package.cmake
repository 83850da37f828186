# `cpack` makes a .deb, and `cpack --config CPackSourceConfig.cmake` a source tarball.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Dowel project" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
    "A registration cache, pinned pools, shared GPU memory, and global memory with collectives.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfabric1, libpmix2, libhwloc15, libibverbs1")

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME dowel-${PROJECT_VERSION})
set(CPACK_VERBATIM_VARIABLES ON)
foreach(folder ${PROJECT_SOURCE_DIR}/.git ${PROJECT_SOURCE_DIR}/build ${PROJECT_BINARY_DIR})
    string(REGEX REPLACE "[][+.*?^$()|]" "\\\\\\0" pattern "${folder}")
    list(APPEND CPACK_SOURCE_IGNORE_FILES "^${pattern}(/|$)")
endforeach()
include(CPack)
