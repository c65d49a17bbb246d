# The command carries its libraries, so that one file can be copied to another machine.
find_package(PkgConfig REQUIRED)
if(NOT APPLE)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()
pkg_check_modules(COMMAND_LIBRARIES REQUIRED IMPORTED_TARGET minizip zlib jansson stb)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(ferrule ${sources})
target_link_libraries(ferrule PRIVATE ferrule_static PkgConfig::COMMAND_LIBRARIES)
set_target_properties(ferrule PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
ferrule_find_nvidia_wheels(ferrule ../..)
