# Each tests/FOLDER/test_NAME.c is the program FOLDER_NAME. Other C files here are shared support.
find_library(CMOCKA cmocka REQUIRED)
find_path(CMOCKA_FOLDER cmocka.h REQUIRED)

# These folders need a GPU's driver or a stand-in for one, or are about the command and the build machine.
set(not_portable "^(cuda|faults|fuzz|gpu|metal)/")
set(left_out "^$")
if(CMAKE_CROSSCOMPILING OR WIN32)
  set(left_out ${not_portable})
endif()
if(EMSCRIPTEN) # under Node, with the machine's files. The last flag spares each program its optimiser
  add_link_options(-pthread -sPROXY_TO_PTHREAD -sNODERAWFS -sEXIT_RUNTIME -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB
                   -sSTACK_SIZE=2MB -sWASM_BIGINT -Wno-pthreads-mem-growth -sASSERTIONS=0 -O0)
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_include_directories(test_support SYSTEM PUBLIC ${CMOCKA_FOLDER})
target_link_libraries(test_support PUBLIC ferrule_internal ${CMOCKA})

file(GLOB_RECURSE programs RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS test_*.c)
list(FILTER programs EXCLUDE REGEX ${left_out})
foreach(program IN LISTS programs)
  string(REGEX REPLACE "test_(.*)\\.c$" "\\1" name ${program})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  if(NOT program MATCHES ${not_portable})
    set_tests_properties(${name} PROPERTIES LABELS portable)
    list(APPEND portable ${name})
  endif()
endforeach()

# For the programs that use support/heap.h. Apple's linker cannot wrap symbols, so they are left out there.
function(ferrule_watch_heap name)
  target_link_options(${name} PRIVATE LINKER:--wrap=calloc,--wrap=realloc,--wrap=pages_allocate,--wrap=free
                      $<$<PLATFORM_ID:Windows>:LINKER:--wrap=pages_free>)
  if(APPLE)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    if(TEST ${name})
      set_tests_properties(${name} PROPERTIES DISABLED ON)
    endif()
  endif()
endfunction()

# A folder's settings.cmake adds what its programs need beyond that.
file(GLOB_RECURSE settings RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS settings.cmake)
list(FILTER settings EXCLUDE REGEX ${left_out})
foreach(file IN LISTS settings)
  include(${file})
endforeach()

add_custom_target(portable_tests)
foreach(name IN LISTS portable)
  get_target_property(is_left_out ${name} EXCLUDE_FROM_ALL)
  if(NOT is_left_out)
    add_dependencies(portable_tests ${name})
  endif()
endforeach()
