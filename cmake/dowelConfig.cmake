# Defines dowel::dowel (shared), dowel::dowel_static and dowel::hooks.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/dowelTargets.cmake)
