# Builds as part of Ferrule, or by itself against an installed one.
cmake_minimum_required(VERSION 3.21)
project(ferrule_examples LANGUAGES C)

if(NOT TARGET ferrule::ferrule)
  find_package(ferrule 0.1 REQUIRED)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ferrule::ferrule)
endforeach()
