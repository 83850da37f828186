add_library(dowel_objects OBJECT
    util/clock.c
    util/completion.c
    util/error.c
    util/interval_tree.c
    util/log.c
    util/opts.c
    util/per_thread.c
    util/request_id.c
    util/setting.c
    util/stats.c
    util/store.c
    util/thread.c
    util/version.c
    os/clofork.c
    os/burst.c
    os/environment.c
    os/fork.c
    os/helper.c
    os/ip.c
    os/load.c
    os/machine.c
    os/memfd.c
    os/memory_limits.c
    os/process.c
    os/process_memory.c
    os/shareable.c
    os/spinlock.c
    os/tcp.c
    os/topology.c
    os/unix.c
    os/wait.c
    simd/handover.c
    simd/portable.c
    simd/simd.c
    simd/tuning.c
    domain/cost.c
    domain/domain.c
    domain/fabric.c
    domain/key.c
    domain/memlock.c
    domain/uring.c
    domain/verbs.c
    cache/cache.c
    cache/fresh.c
    cache/hmm.c
    cache/holds.c
    cache/idle.c
    cache/index.c
    cache/lookup.c
    cache/mappings.c
    cache/miss.c
    cache/registry.c
    cache/retire.c
    cache/shortage.c
    cache/uffd.c
    cache/unpinner.c
    cache/watcher.c
    cache/watches.c
    cache/watching.c
    pool/arena.c
    pool/backing.c
    pool/banks.c
    pool/blocks.c
    pool/budget.c
    pool/idle.c
    pool/pins.c
    pool/pool.c
    pool/retention.c
    pool/space.c
    gpu/add.c
    gpu/add_ptx.c
    gpu/allocation.c
    gpu/copy.c
    gpu/driver.c
    gpu/event.c
    gpu/export.c
    gpu/fd_server.c
    gpu/gdr.c
    gpu/gpu.c
    gpu/host.c
    gpu/import.c
    gpu/ipc_memory.c
    gpu/mapping.c
    gpu/memops.c
    gpu/proxy.c
    gpu/savings.c
    gpu/source.c
    gpu/stream.c
    gpu/sweeper.c
    gpu/ticket.c
    boot/boot.c
    boot/detect.c
    boot/gather.c
    boot/layout.c
    boot/pmi.c
    boot/pmi_wire.c
    boot/pmix.c
    boot/slurm.c
    shm/cells.c
    shm/gaps.c
    shm/heap.c
    shm/heap_map.c
    shm/segments.c
    shm/latch.c
    shm/node.c
    shm/rendezvous.c
    net/ack.c
    net/connections.c
    net/helper.c
    net/keepalive.c
    net/liveness.c
    net/local/call.c
    net/local/dial.c
    net/local/link.c
    net/local/ring.c
    net/local/socket.c
    net/memory.c
    net/message.c
    net/net.c
    net/ofi/choice.c
    net/ofi/endpoint.c
    net/ofi/interface.c
    net/ofi/port_range.c
    net/ofi/provider.c
    net/ofi/sockets.c
    net/ofi/traits.c
    net/outbox.c
    net/peers/admit.c
    net/peers/dial.c
    net/peers/handshake.c
    net/peers/listen.c
    net/peers/remote.c
    net/peers/sessions.c
    net/port.c
    net/progress.c
    net/reach.c
    net/receive.c
    net/rma.c
    net/send.c
    net/silence.c
    coll/allgather.c
    coll/allgatherv.c
    coll/alltoall.c
    coll/alltoall_internode.c
    coll/arrivals.c
    coll/barrier.c
    coll/broadcast.c
    coll/channel.c
    coll/departure.c
    coll/failure.c
    coll/hierarchy.c
    coll/ibarrier.c
    coll/ibarrier_internode.c
    coll/offer.c
    coll/pipeline.c
    coll/probe.c
    coll/reduce.c
    coll/reduce_internode.c
    coll/reduce_slices.c
    coll/schedule.c
    coll/step.c
    coll/table.c
    coll/team.c
    coll/tree.c
    job/alloc.c
    job/alone.c
    job/room.c
    job/scratch.c
    job/connect.c
    job/discover.c
    job/exchange.c
    job/gpu.c
    job/init.c
    job/split.c
    job/stats.c
    job/tables.c
    job/team.c
    lock/guard.c
    lock/line.c
    lock/protocol.c
    lock/range.c
    lock/steps.c
    lock/tree.c
    gmem/accumulate.c
    gmem/atomic.c
    gmem/attach.c
    gmem/completion.c
    gmem/counters.c
    gmem/describe.c
    gmem/elements.c
    gmem/imported.c
    gmem/layout.c
    gmem/lifecycle.c
    gmem/overlap.c
    gmem/pointer.c
    gmem/part/adder.c
    gmem/part/attached.c
    gmem/part/background.c
    gmem/part/backlog.c
    gmem/part/change.c
    gmem/part/contacts.c
    gmem/part/device.c
    gmem/part/failed_writes.c
    gmem/part/kept.c
    gmem/part/long_put.c
    gmem/part/mapped.c
    gmem/part/near.c
    gmem/part/pack.c
    gmem/part/process.c
    gmem/part/range_set.c
    gmem/part/remote.c
    gmem/part/remote_change.c
    gmem/part/remote_views.c
    gmem/part/runs.c
    gmem/part/server.c
    gmem/part/stragglers.c
    gmem/part/words.c
    gmem/request.c
    gmem/shape.c
    gmem/sharing.c
    gmem/signal.c
    gmem/split.c
    gmem/table.c
    gmem/transfer.c
    gmem/view.c
    gmem/view_lock.c
    gmem/wait.c
    share/endpoint.c
    share/exports.c
    share/file_maps.c
    share/imports.c
    share/open.c
    share/owners.c
    share/readers.c
    share/registrar.c
    share/share.c
    share/staging.c
    share/ticket.c
    share/withdraw.c
    share/worker.c)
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
# nodelete: plug-ins that come and go share one registry of threads.
# now: a first call takes no more stack than a later one, and TLS descriptors are ready at load.
target_link_options(dowel PRIVATE
    LINKER:--version-script=${version_script} LINKER:-z,nodelete LINKER:-z,now)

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
