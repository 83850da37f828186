# Defines dowel::dowel (shared) and dowel::dowel_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/dowelTargets.cmake)
