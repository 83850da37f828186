# The decoders under libFuzzer. Other builds only compile these, for the linter.

foreach(name key message pmi)
    if(DOWEL_SANITIZE MATCHES fuzzer)
        add_executable(fuzz_${name} fuzz/${name}.c)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        dowel_test(fuzz.${name} fuzz_${name} -seed=1 -runs=200000 -max_len=2600 -use_value_profile=1)
    else()
        add_library(fuzz_${name} OBJECT fuzz/${name}.c)
    endif()
    target_link_libraries(fuzz_${name} PRIVATE test_expect)
endforeach()
