# Each tests/FOLDER/test_NAME.c is the program FOLDER_NAME. Other C files here are shared support.
find_library(CMOCKA cmocka REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC ferrule_internal ${CMOCKA})

file(GLOB_RECURSE programs RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS test_*.c)
foreach(program IN LISTS programs)
  string(REGEX REPLACE "test_(.*)\\.c$" "\\1" name ${program})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# A folder's settings.cmake adds what its programs need beyond that.
file(GLOB_RECURSE settings CONFIGURE_DEPENDS settings.cmake)
foreach(file IN LISTS settings)
  include(${file})
endforeach()
