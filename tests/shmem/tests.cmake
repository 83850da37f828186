# The OpenSHMEM layer. It needs no MPI, so the sanitizers see it too.

if(DOWEL_SANITIZE AND NOT TARGET dowel-shmem)
    add_subdirectory(${PROJECT_SOURCE_DIR}/integrations/shmem dowel-shmem)
endif()
if(NOT TARGET dowel-shmem)
    return()
endif()

add_library(test_shmem_library SHARED shmem/library.c)
target_link_libraries(test_shmem_library PRIVATE dowel-shmem)
add_executable(test_shmem_calls shmem/atomics.c shmem/calls.c shmem/collectives.c shmem/memory.c
    shmem/teams.c shmem/threads.c shmem/transfers.c shmem/waits.c)
# The tables make hundreds of functions, which take long to optimize.
target_compile_options(test_shmem_calls PRIVATE -O0)
target_link_libraries(test_shmem_calls PRIVATE dowel-shmem test_shmem_library Threads::Threads)
add_executable(test_shmem_endings shmem/endings.c)
set_target_properties(test_shmem_endings PROPERTIES C_STANDARD 99)
target_link_libraries(test_shmem_endings PRIVATE dowel-shmem Threads::Threads)

set(calls $<TARGET_FILE:test_shmem_calls>)
set(endings $<TARGET_FILE:test_shmem_endings>)

# TSan cannot see an order that runs through another process, so it gets one PE and its threads.
dowel_test(shmem.alone ${calls})
if(DOWEL_SANITIZE STREQUAL thread)
    return()
endif()
dowel_test(shmem.one_node ${dowel} run -n 5 ${calls})
if(DOWEL_SANITIZE)
    return()
endif()

dowel_test(shmem.endings ${here}/shmem/endings.sh ${dowel} ${endings})
dowel_test(shmem.left ${here}/shmem/left.sh ${dowel} ${endings})
dowel_test(shmem.header ${here}/shmem/header.sh ${CMAKE_C_COMPILER}
    ${PROJECT_SOURCE_DIR}/integrations/shmem/include $<TARGET_FILE:dowel-shmem>)
if(FABRIC_LIBRARY)
    dowel_test(shmem.fabric ${here}/shmem/fabric.sh ${dowel} ${calls} ${endings})
    dowel_test(shmem.two_hosts ${here}/support/hosts.sh 2 ${here}/shmem/hosts.sh ${calls})
endif()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
    enable_language(CXX)
    add_executable(test_shmem_cxx shmem/endings.cc)
    target_link_libraries(test_shmem_cxx PRIVATE dowel-shmem Threads::Threads)
    dowel_test(shmem.cxx ${dowel} run -n 2 $<TARGET_FILE:test_shmem_cxx>)
else()
    dowel_skipped_test(shmem.cxx "no C++ compiler is installed")
endif()

function(shmem_launcher_test name module launcher)
    if(NOT ${module}_FOUND)
        dowel_skipped_test(shmem.${name} "${module} is not installed")
        return()
    endif()
    add_executable(test_shmem_${name} shmem/endings.c)
    target_compile_definitions(test_shmem_${name} PRIVATE WITH_MPI)
    target_link_libraries(test_shmem_${name} PRIVATE dowel-shmem Threads::Threads PkgConfig::${module})
    dowel_test(shmem.${name} ${here}/shmem/launcher.sh ${launcher} $<TARGET_FILE:test_shmem_${name}>)
endfunction()

find_module(ompi-c ompi-c)
find_module(mpich mpich)
shmem_launcher_test(openmpi ompi-c mpirun.openmpi)
shmem_launcher_test(mpich mpich mpiexec.mpich)
