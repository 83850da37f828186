# Faults, at length. `./dev soak` runs the same programs for longer.

set(proofs failures kills)
if(NOT DOWEL_SANITIZE) # Its own memory grows.
    list(APPEND proofs soak)
endif()
foreach(name ${proofs})
    dowel_cmocka_test(proof/${name})
    target_sources(test_proof_${name} PRIVATE proof/holdings.c)
endforeach()

target_sources(test_proof_failures PRIVATE proof/faults.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS proof/faults.c)
file(STRINGS proof/faults.c wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "^WRAP\\(([a-z0-9_]+),.*" "\\1")
foreach(name ${wrapped} epoll_ctl fcntl syscall mmap munmap)
    target_link_options(test_proof_failures PRIVATE LINKER:--wrap=${name})
endforeach()

if(DOWEL_SANITIZE)
    return()
endif()
if(FABRIC_LIBRARY)
    dowel_test(proof.failures_over_tcp env DOWEL_TRANSPORT=fabric DOWEL_TEST_THINNING=2
        $<TARGET_FILE:test_proof_failures>)
    dowel_test(proof.kills_over_tcp env DOWEL_TRANSPORT=fabric $<TARGET_FILE:test_proof_kills>)
    set_tests_properties(proof.soak PROPERTIES ENVIRONMENT DOWEL_TEST_RANKS_PER_NODE=2)
endif()
foreach(model banks cache_hit doorbell event_count latch owner_queue range_lock signal)
    dowel_test(model.${model} ${here}/models/check.sh ${here}/models/${model}.pml)
endforeach()
