# Defines NAME (shared), NAME_static and NAME_objects, for the MPI that a target brings.
function(dowel_armci name mpi)
    set(here ${PROJECT_SOURCE_DIR}/integrations/armci)
    set(sources contiguous.c directory.c fence.c group.c handle.c memory.c message.c mpi_check.c
        mutex.c reduce.c runtime.c strided.c threads.c unaligned.c vector.c)
    list(TRANSFORM sources PREPEND ${here}/)
    add_library(${name}_objects OBJECT ${sources})
    set_target_properties(${name}_objects PROPERTIES
        POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
    target_include_directories(${name}_objects PRIVATE ${here}/include)
    target_compile_options(${name}_objects PRIVATE
        -fno-semantic-interposition -fno-plt -ffp-contract=off)
    target_link_libraries(${name}_objects PRIVATE dowel::dowel ${mpi})
    dowel_strict(${name}_objects)

    add_library(${name} SHARED $<TARGET_OBJECTS:${name}_objects>)
    add_library(${name}_static STATIC $<TARGET_OBJECTS:${name}_objects>)
    set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
    set_target_properties(${name}_static PROPERTIES OUTPUT_NAME ${name})
    target_link_libraries(${name} PRIVATE dowel::dowel Threads::Threads PUBLIC ${mpi})
    target_link_libraries(${name}_static PUBLIC dowel::dowel_static ${mpi})
    target_include_directories(${name} INTERFACE ${here}/include)
    target_include_directories(${name}_static INTERFACE ${here}/include)
endfunction()

find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
    message(STATUS "No libdowel-armci: it needs MPI")
    return()
endif()
dowel_armci(dowel-armci MPI::MPI_C)
install(TARGETS dowel-armci dowel-armci_static)

# A prefix as Global Arrays' and NWChem's builds want it. They link only -larmci, so it has it all.
add_library(armci_alone STATIC $<TARGET_OBJECTS:dowel-armci_objects> $<TARGET_OBJECTS:dowel_objects>)
set_target_properties(armci_alone PROPERTIES
    OUTPUT_NAME armci ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(prefix ${CMAKE_INSTALL_LIBDIR}/dowel/armci)
install(TARGETS armci_alone DESTINATION ${prefix}/lib)
install(DIRECTORY include DESTINATION ${prefix})

configure_file(dowel-armci.pc.in dowel-armci.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dowel-armci.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
