add_library(dowel_objects OBJECT
    base/error.c
    base/fork.c
    base/helper.c
    base/load.c
    base/log.c
    base/machine.c
    base/opts.c
    base/per_thread.c
    base/room.c
    base/segment.c
    base/store.c
    base/unix.c
    base/version.c
    base/vital.c
    base/wait.c
    simd/handover.c
    simd/portable.c
    simd/simd.c
    domain/cost.c
    domain/domain.c
    domain/fabric.c
    domain/key.c
    domain/memlock.c
    domain/uring.c
    domain/verbs.c
    cache/cache.c
    cache/holds.c
    cache/index.c
    cache/lookup.c
    cache/mappings.c
    cache/miss.c
    cache/reaper.c
    cache/retire.c
    cache/roster.c
    cache/watch.c
    pool/arena.c
    pool/banks.c
    pool/blocks.c
    pool/pins.c
    pool/pool.c
    pool/space.c
    gpu/add.c
    gpu/add_ptx.c
    gpu/clerk.c
    gpu/copy.c
    gpu/driver.c
    gpu/event.c
    gpu/export.c
    gpu/gpu.c
    gpu/host.c
    gpu/import.c
    gpu/mapping.c
    gpu/opening.c
    gpu/source.c
    gpu/station.c
    gpu/ticket.c
    boot/boot.c
    boot/layout.c
    boot/pmi.c
    boot/pmi_wire.c
    boot/pmix.c
    transport/shm/arenas.c
    transport/shm/cells.c
    transport/shm/heap.c
    transport/shm/latch.c
    transport/shm/node.c
    transport/shm/rendezvous.c
    transport/fabric/endpoint.c
    transport/fabric/interface.c
    transport/fabric/lifeline.c
    transport/fabric/memory.c
    transport/fabric/net.c
    transport/fabric/progress.c
    transport/fabric/provider.c
    transport/fabric/receive.c
    transport/fabric/send.c
    transport/fabric/verdict.c
    team/across.c
    team/arrival.c
    team/collective.c
    team/far_arrival.c
    team/job_gpu.c
    team/levels.c
    team/place.c
    team/post.c
    team/reduce.c
    team/share.c
    team/split.c
    team/stats.c
    team/step.c
    team/team.c
    team/world.c
    gmem/accumulate.c
    gmem/atomic.c
    gmem/batch.c
    gmem/copy.c
    gmem/describe.c
    gmem/devices.c
    gmem/elements.c
    gmem/errand.c
    gmem/guard.c
    gmem/layout.c
    gmem/lifecycle.c
    gmem/parcel.c
    gmem/pending.c
    gmem/range_lock.c
    gmem/remote.c
    gmem/remote_copy.c
    gmem/remote_lock.c
    gmem/serve.c
    gmem/shape.c
    gmem/thread.c
    gmem/view.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_sources(dowel_objects PRIVATE simd/avx2.c simd/avx512.c)
    set_source_files_properties(simd/avx2.c PROPERTIES COMPILE_OPTIONS -mavx2)
    set_source_files_properties(simd/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512dq")
endif()
set_target_properties(dowel_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(dowel_objects PRIVATE ${PROJECT_SOURCE_DIR}/include .)
# A fused multiply-add rounds differently, and not every kernel has one.
target_compile_options(dowel_objects PRIVATE -ffp-contract=off -falign-functions=64)
target_compile_definitions(dowel_objects PRIVATE DOWEL_BUILDING)
dowel_strict(dowel_objects)

add_library(dowel SHARED $<TARGET_OBJECTS:dowel_objects>)
add_library(dowel_static STATIC $<TARGET_OBJECTS:dowel_objects>)
foreach(library dowel dowel_static)
    add_library(dowel::${library} ALIAS ${library})
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libdowel.map)
set_target_properties(dowel PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${version_script} INSTALL_RPATH "")
set_target_properties(dowel_static PROPERTIES OUTPUT_NAME dowel)
# nodelete: thread-exit handlers would otherwise outlive their code after dlclose().
target_link_options(dowel PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete)

# For the command and the tests, which use the library's insides.
add_library(dowel_internal INTERFACE)
target_include_directories(dowel_internal INTERFACE .)
target_link_libraries(dowel_internal INTERFACE dowel_static Threads::Threads)

add_library(dowel-hooks SHARED hooks/hooks.c)
add_library(dowel::hooks ALIAS dowel-hooks)
set_target_properties(dowel-hooks PROPERTIES
    C_VISIBILITY_PRESET hidden EXPORT_NAME hooks INSTALL_RPATH "")
target_include_directories(dowel-hooks PRIVATE .)
target_compile_options(dowel-hooks PRIVATE -fno-builtin)
target_link_libraries(dowel-hooks PRIVATE ${CMAKE_DL_LIBS})
target_link_options(dowel-hooks PRIVATE LINKER:-z,nodelete LINKER:-z,now)
dowel_strict(dowel-hooks)

install(TARGETS dowel dowel_static dowel-hooks EXPORT dowelTargets)
