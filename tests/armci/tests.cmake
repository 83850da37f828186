# The ARMCI layer, built anew for each MPI.

if(NOT COMMAND dowel_armci)
    return()
endif()
include(${PROJECT_SOURCE_DIR}/cmake/GlobalArrays.cmake)

set(spied_on allreduce flush get_at gmem_destroy put_at team_destroy team_split test wait)
list(TRANSFORM spied_on PREPEND LINKER:--wrap=dowel_)

function(armci_tests name module launcher)
    if(NOT ${module}_FOUND)
        dowel_skipped_test(armci.${name} "${module} is not installed")
        return()
    endif()
    set(mpi PkgConfig::${module})
    set(armci dowel-armci-${name})
    set(prefix test_armci_${name})
    dowel_armci(${armci} ${mpi})
    find_global_arrays(${name})

    # Static, so that its own ARMCI_AllFence must win against an archive's.
    add_executable(${prefix}_calls armci/calls.c)
    target_link_libraries(${prefix}_calls PRIVATE ${armci}_static)
    foreach(program IN ITEMS many order unaligned)
        add_executable(${prefix}_${program} armci/${program}.c)
        target_link_libraries(${prefix}_${program} PRIVATE ${armci} Threads::Threads)
    endforeach()
    foreach(program IN ITEMS groups handles threads)
        add_executable(${prefix}_${program} armci/${program}.c armci/spy.c)
        target_link_libraries(${prefix}_${program} PRIVATE ${armci}_static Threads::Threads)
        target_link_options(${prefix}_${program} PRIVATE ${spied_on})
    endforeach()
    if(armci_mpi)
        # With ARMCI-MPI's headers.
        add_library(${prefix}_objects OBJECT armci/random.c)
        add_library(${prefix}_layout OBJECT armci/layout.c)
        target_link_libraries(${prefix}_objects PRIVATE ${mpi})
        target_link_libraries(${prefix}_layout PRIVATE ${mpi})
        add_executable(${prefix}_random $<TARGET_OBJECTS:${prefix}_objects>)
        add_executable(${prefix}_random_reference $<TARGET_OBJECTS:${prefix}_objects>)
        target_link_libraries(${prefix}_random PRIVATE ${armci})
        target_link_libraries(${prefix}_random_reference PRIVATE ${armci_mpi} ${mpi})
        dowel_test(armci.abi_${name} ${here}/armci/abi.sh ${module}
            ${PROJECT_SOURCE_DIR}/integrations/armci/include $<TARGET_FILE:${armci}>)
    else()
        dowel_skipped_test(armci.abi_${name} "libarmci-mpi-dev is not installed")
    endif()
    if(global_arrays)
        add_executable(${prefix}_ga armci/ga.c)
        target_link_libraries(${prefix}_ga PRIVATE ${global_arrays} ${armci})
    endif()
    find_program(FORTRAN_${name} mpif90.${name})
    find_program(GFORTRAN gfortran)
    if(global_arrays AND FORTRAN_${name} AND GFORTRAN)
        set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${prefix}_fortran)
        add_custom_command(OUTPUT ${program} DEPENDS armci/ga.F90 ${armci} VERBATIM
            COMMAND ${FORTRAN_${name}} -fdefault-integer-8 -I${GA_INCLUDE_DIR} ${here}/armci/ga.F90
                    -o ${program} ${global_arrays} $<TARGET_FILE:${armci}>
                    -Wl,-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
        add_custom_target(${prefix}_fortran_program ALL DEPENDS ${program})
    endif()

    set(run ${here}/armci/run.sh ${launcher} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${prefix})
    dowel_test(armci.${name} ${run})
    dowel_test(armci.${name}_on_two_hosts ${hosts} ${run})
    if(doubled_cards AND name STREQUAL mpich)
        dowel_test(armci.on_doubles env ${on_double} ${here}/armci/doubles.sh ${launcher}
            ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${prefix} ${doubled_cards})
    endif()
endfunction()

armci_tests(openmpi ompi-c mpirun.openmpi)
armci_tests(mpich mpich mpiexec.mpich)

# By the layer's file, since its target would bring its own MPI.
function(armci_start_program name module layer)
    set(program test_armci_start_${name}_on_${layer})
    add_executable(${program} armci/start.c)
    target_link_libraries(${program} PRIVATE PkgConfig::${module} $<TARGET_FILE:dowel-armci-${layer}>)
    add_dependencies(${program} dowel-armci-${layer})
endfunction()

if(ompi-c_FOUND AND mpich_FOUND)
    foreach(layer IN ITEMS openmpi mpich)
        armci_start_program(openmpi ompi-c ${layer})
        armci_start_program(mpich mpich ${layer})
    endforeach()
    dowel_test(armci.start ${here}/armci/start.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/test_armci_start
        $<TARGET_FILE:dowel_cli>)
else()
    dowel_skipped_test(armci.start "it needs both Open MPI and MPICH")
endif()
