# The CUDA tests run on a GPU where there is one, and also on the simulated one in simulator/.
get_property(parts GLOBAL PROPERTY FERRULE_PARTS)
set(cuda_tests cuda_kernels cuda_accuracy cuda_runtime cuda_architectures)
if(NOT CUDA IN_LIST parts)
  set_target_properties(${cuda_tests} PROPERTIES EXCLUDE_FROM_ALL ON)
  set_tests_properties(${cuda_tests} PROPERTIES DISABLED ON)
  return()
endif()

set(here ${CMAKE_CURRENT_LIST_DIR})
set(simulator ${CMAKE_BINARY_DIR}/simulator)

# A library that takes the place of NVIDIA's libNAME.so.VERSION when its folder is on the loader's path.
function(add_stand_in name version)
  add_library(simulated_${name} SHARED ${ARGN})
  set_target_properties(simulated_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version} LIBRARY_OUTPUT_DIRECTORY
                                                     ${simulator}/${name})
  target_include_directories(simulated_${name} PRIVATE $<TARGET_PROPERTY:ferrule_objects,INCLUDE_DIRECTORIES>)
  target_link_libraries(simulated_${name} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endfunction()

file(GLOB driver CONFIGURE_DEPENDS ${here}/simulator/*.c)
list(FILTER driver EXCLUDE REGEX "compiler\\.c$")
add_stand_in(cuda 1 ${driver})
target_link_libraries(simulated_cuda PRIVATE ferrule_internal)
add_stand_in(nvrtc 13 ${here}/simulator/compiler.c)
target_compile_definitions(simulated_nvrtc PRIVATE BUILTINS_HEADER="${here}/simulator/builtins.h")

file(GLOB cases CONFIGURE_DEPENDS ${here}/*_cases.c)
add_library(cuda_cases STATIC ${cases} ${here}/operands.c ${here}/devices.c)
target_link_libraries(cuda_cases PUBLIC test_support)
foreach(test IN LISTS cuda_tests)
  target_link_libraries(${test} PRIVATE cuda_cases)
  add_dependencies(${test} simulated_cuda simulated_nvrtc)
endforeach()

set_tests_properties(cuda_architectures PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${simulator}/cuda)
# The sanitizers cannot follow the simulator's coroutines, and would learn nothing from compiling kernels again.
if(CMAKE_C_FLAGS_RELEASE MATCHES sanitize)
  set_tests_properties(cuda_architectures PROPERTIES DISABLED ON)
endif()

function(add_simulated_test test)
  if(NOT CMAKE_C_FLAGS_RELEASE MATCHES sanitize)
    set(folder ${CMAKE_BINARY_DIR}/simulator)
    add_test(NAME ${test}_simulated COMMAND ${test})
    set_tests_properties(${test}_simulated PROPERTIES ENVIRONMENT
                         "LD_LIBRARY_PATH=${folder}/cuda:${folder}/nvrtc;SIMULATED_UNITS=2")
  endif()
endfunction()
add_simulated_test(cuda_kernels)
add_simulated_test(cuda_accuracy)
add_simulated_test(cuda_runtime)
