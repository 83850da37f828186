# Defines dowel::dowel (shared), dowel::dowel_static, dowel::hooks and, if it was built,
# dowel::shmem.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/dowelTargets.cmake)
