add_library(gpu_test_support STATIC gpu/device.c gpu/cases.c gpu/null_driver.c)
target_link_libraries(gpu_test_support PUBLIC test_support)

file(GLOB gpu_programs RELATIVE ${CMAKE_CURRENT_LIST_DIR} CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/test_*.c)
foreach(program IN LISTS gpu_programs)
  string(REGEX REPLACE "test_(.*)\\.c$" "gpu_\\1" name ${program})
  target_link_libraries(${name} PRIVATE gpu_test_support)
endforeach()
