# The decoders under libFuzzer. Other builds only compile these, for the linter.

foreach(name key message pmi)
    if(DOWEL_SANITIZE MATCHES fuzzer)
        add_executable(fuzz_${name} fuzz/${name}.c)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        # Not dowel_test(): libFuzzer's status for a fault is that of a skip.
        add_test(NAME fuzz.${name}
            COMMAND fuzz_${name} -seed=1 -runs=50000 -max_len=2600 -use_value_profile=1)
    else()
        add_library(fuzz_${name} OBJECT fuzz/${name}.c)
    endif()
    target_link_libraries(fuzz_${name} PRIVATE test_expect)
endforeach()
add_custom_target(fuzzers)
add_dependencies(fuzzers fuzz_key fuzz_message fuzz_pmi)
