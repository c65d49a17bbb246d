add_library(passes_harness STATIC ${CMAKE_CURRENT_LIST_DIR}/harness.c ${CMAKE_CURRENT_LIST_DIR}/random_graph.c)
target_link_libraries(passes_harness PUBLIC test_support)

file(GLOB passes_programs RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/test_*.c)
foreach(program IN LISTS passes_programs)
  string(REGEX REPLACE "test_(.*)\\.c$" "passes_\\1" name ${program})
  target_link_libraries(${name} PRIVATE passes_harness)
endforeach()
