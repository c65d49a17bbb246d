cmake_minimum_required(VERSION 3.21)
project(ferrule VERSION 0.1.0 LANGUAGES C)

option(FERRULE_TESTS "Build the tests" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Werror -Wshadow -Wvla -ffunction-sections -fdata-sections)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)

find_package(Threads REQUIRED)
include(cmake/library.cmake)

add_library(ferrule_parts INTERFACE)
add_library(ferrule_objects OBJECT)
target_include_directories(ferrule_objects PUBLIC include src)
target_link_libraries(ferrule_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
add_subdirectory(src)

# The library with its internal symbols, for the tests.
add_library(ferrule_internal STATIC)
target_link_libraries(ferrule_internal PUBLIC ferrule_objects ferrule_parts)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
