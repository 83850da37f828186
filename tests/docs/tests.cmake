# The manual.

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set(snippets ${PROJECT_BINARY_DIR}/snippets)
file(MAKE_DIRECTORY ${snippets})
add_custom_command(OUTPUT ${snippets}/extracted
    COMMAND ${here}/docs/extract.sh ${snippets} ${pages} DEPENDS docs/extract.sh ${pages} VERBATIM)
add_custom_target(test_snippets DEPENDS ${snippets}/extracted)

function(dowel_snippet_program name source)
    add_executable(${name} ${source})
    target_include_directories(${name} PRIVATE ${snippets})
    target_link_libraries(${name} PRIVATE ${ARGN})
    add_dependencies(${name} test_snippets)
endfunction()

dowel_test(docs.pages ${here}/docs/pages.sh)
dowel_snippet_program(test_docs_snippets docs/snippets.c test_gpu_rig)
dowel_test(docs.snippets env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_double>
    $<TARGET_FILE:test_docs_snippets>)
if(mpich_FOUND)
    dowel_snippet_program(test_docs_with_mpi docs/with_mpi.c dowel::dowel PkgConfig::mpich)
    dowel_test(docs.with_mpi ${dowel} run -n 2 $<TARGET_FILE:test_docs_with_mpi>)
else()
    dowel_skipped_test(docs.with_mpi "MPICH is not installed")
endif()
