# Gives the targets ferrule::ferrule (shared) and ferrule::static.
include(CMakeFindDependencyMacro)
if(NOT WIN32)
  find_dependency(Threads)
endif()
find_package(ZLIB QUIET) # which ferrule::static alone needs
include(${CMAKE_CURRENT_LIST_DIR}/ferrule-targets.cmake)
