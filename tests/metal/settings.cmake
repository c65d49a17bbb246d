# The real Metal driver over a double of Apple's libraries. These programs are the only ones that have the double.
find_program(FERRULE_CLANG clang)
if(NOT FERRULE_CLANG
   OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux
   OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(STATUS "Leaving out the Metal double, which needs clang on x86-64 Linux")
  set_target_properties(metal_driver PROPERTIES EXCLUDE_FROM_ALL ON)
  set_tests_properties(metal_driver PROPERTIES DISABLED ON)
  return()
endif()

set(here ${CMAKE_CURRENT_LIST_DIR})
set(driver ${PROJECT_SOURCE_DIR}/src/gpu/metal)
file(GLOB sources CONFIGURE_DEPENDS ${driver}/*.c ${here}/double/*.c)
ferrule_embed_file(${driver}/kernels/prelude.metal metal prelude)

# Its list of back ends, which has Metal, takes the place of the library's.
add_library(metal_on_double OBJECT ${sources} ${prelude} ${PROJECT_SOURCE_DIR}/src/api/parts.c)
target_compile_definitions(metal_on_double PRIVATE FERRULE_HAS_METAL FERRULE_VERSION="${PROJECT_VERSION}"
                                                   STAND_IN_FOLDER="${here}/double/include")
target_compile_options(metal_on_double PRIVATE -Wno-unused-parameter)
target_include_directories(metal_on_double PUBLIC .)
target_link_libraries(metal_on_double PUBLIC ferrule_internal)
target_link_options(metal_on_double INTERFACE LINKER:--wrap=dlopen,--export-dynamic-symbol=objc_*
                    LINKER:--export-dynamic-symbol=sel_*,--export-dynamic-symbol=MTL*)
set_source_files_properties(${here}/double/groups.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

target_link_libraries(metal_driver PRIVATE metal_on_double)
target_compile_options(metal_driver PRIVATE -Wno-unused-parameter)
if(CMAKE_C_FLAGS_RELEASE MATCHES sanitize) # compiled kernels are beyond the sanitizers
  return()
endif()

foreach(family copy elementwise images movement products reductions sequences)
  add_executable(metal_${family} gpu/test_${family}.c)
  target_link_libraries(metal_${family} PRIVATE metal_on_double gpu_test_support)
  add_test(NAME metal_${family} COMMAND metal_${family})
  set_tests_properties(metal_${family} PROPERTIES ENVIRONMENT "FERRULE_TEST_DEVICE=metal;FERRULE_TEST_SLOW_DEVICE=1")
endforeach()

if(TARGET ferrule)
  add_executable(ferrule_on_double EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/cli/main.c)
  target_link_libraries(ferrule_on_double PRIVATE ferrule_command_parts metal_on_double)
endif()
