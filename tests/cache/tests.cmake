# The domains and the cache.

foreach(path cache/semantics cache/watching domain/domain)
    dowel_cmocka_test(${path})
endforeach()
target_link_options(test_cache_watching PRIVATE
    LINKER:--wrap=ioctl,--wrap=read,--wrap=malloc,--wrap=calloc,--wrap=mremap)

find_module(uring liburing)
if(NOT uring_FOUND)
    dowel_skipped_test(cache.oracle "liburing is not installed")
    return()
endif()
dowel_cmocka_test(domain/uring PkgConfig::uring)
if(TARGET uring_copy)
    dowel_test(example.uring_copy ${here}/cache/example.sh $<TARGET_FILE:uring_copy>)
endif()

set(oracle_sources cache/changes.c cache/oracle.c cache/races.c cache/sharing.c cache/traps.c)
set(oracle $<TARGET_FILE:test_oracle>)
add_library(test_plugin MODULE cache/plugin.c)
add_executable(test_oracle ${oracle_sources})
target_link_libraries(test_oracle PRIVATE test_expect PkgConfig::uring)
target_compile_definitions(test_oracle PRIVATE PLUGIN="$<TARGET_FILE:test_plugin>")
add_dependencies(test_oracle test_plugin)

# TSan takes a child's new thread, and a page that the kernel swaps, for errors.
if(DOWEL_SANITIZE MATCHES thread)
    dowel_test(cache.oracle ${oracle} probing - threads_that_race_get_no_stale_hit)
    return()
endif()
dowel_test(cache.oracle ${oracle} probing)
if(DOWEL_SANITIZE)
    return()
endif()

dowel_test(cache.oracle_as_nobody ${oracle} probing as-nobody)
dowel_test(cache.oracle_no_userfaultfd ${oracle} stable-only no-userfaultfd)
dowel_test(cache.oracle_no_membarrier ${oracle} probing no-membarrier)

find_library(STATIC_URING liburing.a)
if(STATIC_URING)
    add_executable(test_oracle_static ${oracle_sources})
    target_link_libraries(test_oracle_static PRIVATE -static test_expect ${STATIC_URING})
    dowel_test(cache.oracle_static test_oracle_static probing)
else()
    dowel_skipped_test(cache.oracle_static "liburing.a is not installed")
endif()

set(hooks $<TARGET_FILE:dowel-hooks>)
dowel_test(cache.watching_hooked env LD_PRELOAD=${hooks} $<TARGET_FILE:test_cache_watching>)
add_executable(test_oracle_hooked ${oracle_sources})
target_link_libraries(test_oracle_hooked PRIVATE dowel::hooks test_expect PkgConfig::uring)
target_compile_definitions(test_oracle_hooked PRIVATE PLUGIN="$<TARGET_FILE:test_plugin>")
dowel_test(cache.oracle_hooks_linked test_oracle_hooked hooked)

foreach(file libjemalloc.so.2 libmimalloc.so.2 libtcmalloc_minimal.so.4)
    string(REGEX REPLACE "^lib([a-z]+).*" "\\1" name ${file})
    find_library(${name}_LIBRARY ${file})
    set(allocator ${${name}_LIBRARY})
    if(allocator)
        dowel_test(cache.oracle_${name} env LD_PRELOAD=${allocator} ${oracle} probing)
        dowel_test(cache.oracle_hooks_before_${name} env LD_PRELOAD=${hooks}:${allocator} ${oracle} hooked)
        dowel_test(cache.oracle_hooks_after_${name} env LD_PRELOAD=${allocator}:${hooks} ${oracle} probing)
    else()
        dowel_skipped_test(cache.oracle_${name} "${file} is not installed")
    endif()
endforeach()

find_module(verbs libibverbs)
find_module(fabric libfabric)
if(verbs_FOUND AND fabric_FOUND)
    dowel_cmocka_test(domain/verbs PkgConfig::verbs)
    dowel_cmocka_test(domain/fabric PkgConfig::fabric)
    # The guest has huge pages and an older kernel, so the pool and the oracle run there too.
    dowel_test(guest ${here}/support/soft_roce.sh ${PROJECT_BINARY_DIR}/guest-kernel sh -e -c
        "$<TARGET_FILE:test_domain_verbs> && $<TARGET_FILE:test_domain_fabric> &&
         $<TARGET_FILE:test_pool_pool> && DOWEL_TEST_LOOKUPS=2000 ${oracle} probing &&
         DOWEL_TEST_LOOKUPS=200 ${oracle} probing as-nobody traps")
    set_tests_properties(guest PROPERTIES PROCESSORS 2)
else()
    dowel_skipped_test(guest "libibverbs-dev or libfabric-dev is not installed")
endif()
