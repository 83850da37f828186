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
dowel_bench(bench_job job.c)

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
dowel_peer_benches(cache "${DOWEL_BENCH_UCXS}" dowel::hooks)
