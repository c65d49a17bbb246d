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

# For the programs that use support/heap.h. Apple's linker cannot wrap symbols, so they are left out there.
function(ferrule_watch_heap name)
  target_link_options(${name} PRIVATE LINKER:--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=free)
  if(APPLE)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    if(TEST ${name})
      set_tests_properties(${name} PROPERTIES DISABLED ON)
    endif()
  endif()
endfunction()

# A folder's settings.cmake adds what its programs need beyond that.
file(GLOB_RECURSE settings CONFIGURE_DEPENDS settings.cmake)
foreach(file IN LISTS settings)
  include(${file})
endforeach()
