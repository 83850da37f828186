# The decoders under libFuzzer. Other builds only compile these, for the linter.

# A script of records gains nothing by starting short.
set(message_options -len_control=0 -max_len=200 -use_value_profile=0)
set(link_options ${message_options} -runs=20000)

# Each run is a connection.
set(handshake_options -runs=5000 -len_control=0 -max_len=300)
set(challenge_options -runs=10000 -len_control=0 -max_len=20 -use_value_profile=0)
set(ticket_options -max_len=1100)

add_custom_target(fuzzers)
foreach(name challenge handshake key link message pmi ticket)
    if(DOWEL_SANITIZE MATCHES fuzzer)
        add_executable(fuzz_${name} fuzz/${name}.c)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        # Not dowel_test(): libFuzzer's status for a fault is that of a skip.
        add_test(NAME fuzz.${name}
            COMMAND fuzz_${name} -seed=1 -runs=50000 -max_len=2600 -use_value_profile=1
                ${${name}_options})
    else()
        add_library(fuzz_${name} OBJECT fuzz/${name}.c)
    endif()
    target_link_libraries(fuzz_${name} PRIVATE test_expect)
    add_dependencies(fuzzers fuzz_${name})
endforeach()
target_sources(fuzz_message PRIVATE fuzz/channel.c)
