add_library(dowel-shmem SHARED
    allocator.c atomic.c channel.c collective.c context.c ending.c heap.c launcher.c lock.c
    ordering.c reduce.c rma.c runtime.c segment.c settings.c stall.c statics.c strided.c team.c
    thread.c tree.c wait.c waiters.c)
set_target_properties(dowel-shmem PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION 0 C_VISIBILITY_PRESET hidden)
target_include_directories(dowel-shmem PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(dowel-shmem PRIVATE SHMEMI_BUILDING)
target_compile_options(dowel-shmem PRIVATE -fno-semantic-interposition -fno-plt -ffp-contract=off)
# It has a thread and an exit handler, so it stays when a plug-in that loaded it goes.
target_link_options(dowel-shmem PRIVATE LINKER:-z,nodelete)
target_link_libraries(dowel-shmem PRIVATE dowel::dowel Threads::Threads ${CMAKE_DL_LIBS})
dowel_strict(dowel-shmem)
