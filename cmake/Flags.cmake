# Language level, warnings and sanitizers.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra)

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

if(DOWEL_SANITIZE)
    add_compile_options(-fsanitize=${DOWEL_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${DOWEL_SANITIZE})
endif()

# For everything but the tests.
function(dowel_strict target)
    if(DOWEL_STRICT)
        target_compile_options(${target} PRIVATE
            -Werror -Wpedantic -Wconversion -Wshadow -Wcast-qual -Wcast-align -Wformat=2 -Wundef
            -Wvla -Wwrite-strings -Wpointer-arith -Wmissing-declarations
            $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition>)
    endif()
endfunction()
