add_library(measure STATIC measure.c)
target_link_libraries(measure PUBLIC dowel::dowel Threads::Threads)
dowel_strict(measure)

function(dowel_bench name source)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE measure ${ARGN})
    target_compile_options(${name} PRIVATE -O3 -march=native)
    dowel_strict(${name})
endfunction()

dowel_bench(bench_distance distance.c)
dowel_bench(bench_crowd crowd.c)
dowel_bench(bench_footprint footprint.c)
dowel_bench(bench_job job.c)
dowel_bench(bench_pool pool.c)

# It calls the driver through the library's own table.
add_executable(bench_gpu gpu.c measure.c)
target_link_libraries(bench_gpu PRIVATE dowel_internal ${CMAKE_DL_LIBS})
dowel_strict(bench_gpu)

dowel_bench(bench_cache_costs cache_costs.c dowel::hooks)

# One program for each peer, from entries of the form name=pkg-config-file.
set(DOWEL_BENCH_MPIS "openmpi=ompi-c;mpich=mpich" CACHE STRING "The MPIs to compare with")
set(DOWEL_BENCH_UCXS "ucx=ucx" CACHE STRING "The UCXs to compare with")
find_package(PkgConfig)

function(dowel_peer_benches program peers)
    foreach(entry ${peers})
        string(REGEX REPLACE "=.*" "" name ${entry})
        string(REGEX REPLACE "^[^=]*=" "" module ${entry})
        if(PKG_CONFIG_FOUND)
            pkg_check_modules(bench_${name} QUIET IMPORTED_TARGET ${module})
        endif()
        if(bench_${name}_FOUND)
            dowel_bench(bench_${program}_${name} ${program}.c ${ARGN} PkgConfig::bench_${name})
            set_target_properties(bench_${program}_${name} PROPERTIES C_EXTENSIONS ON)
        else()
            message(STATUS "No benchmark against ${name}: pkg-config does not know ${module}")
        endif()
    endforeach()
endfunction()

dowel_peer_benches(rma "${DOWEL_BENCH_MPIS}")
dowel_peer_benches(collectives "${DOWEL_BENCH_MPIS}")
dowel_peer_benches(network "${DOWEL_BENCH_MPIS}")
dowel_peer_benches(cache "${DOWEL_BENCH_UCXS}" dowel::hooks)

include(${PROJECT_SOURCE_DIR}/cmake/GlobalArrays.cmake)
find_global_arrays(openmpi)
if(COMMAND dowel_armci AND bench_openmpi_FOUND AND armci_mpi AND global_arrays)
    dowel_armci(bench-armci PkgConfig::bench_openmpi)
    add_library(bench_armci_objects OBJECT armci.c)
    target_link_libraries(bench_armci_objects PRIVATE PkgConfig::bench_openmpi)
    dowel_strict(bench_armci_objects)
    dowel_bench(bench_armci_dowel $<TARGET_OBJECTS:bench_armci_objects> ${global_arrays}
        bench-armci)
    dowel_bench(bench_armci_mpi $<TARGET_OBJECTS:bench_armci_objects> ${global_arrays} ${armci_mpi}
        PkgConfig::bench_openmpi)
else()
    message(STATUS "No benchmark against ARMCI-MPI: it needs Global Arrays and Open MPI")
endif()
