ferrule_add_sources()
ferrule_provide(ARCHIVES)

# minizip goes into the library, so that a program needs nothing more at run time.
option(FERRULE_ZIP "Load models from zip files, if minizip is installed" ON)
find_path(MINIZIP_INCLUDE minizip/unzip.h)
find_library(MINIZIP_ARCHIVE ${CMAKE_STATIC_LIBRARY_PREFIX}minizip${CMAKE_STATIC_LIBRARY_SUFFIX})
if(FERRULE_ZIP AND FERRULE_ZLIB AND MINIZIP_INCLUDE AND MINIZIP_ARCHIVE)
  ferrule_absorb(${MINIZIP_ARCHIVE})
  set_source_files_properties(
    zip.c TARGET_DIRECTORY ferrule_objects
    PROPERTIES COMPILE_DEFINITIONS FERRULE_HAS_MINIZIP INCLUDE_DIRECTORIES ${MINIZIP_INCLUDE})
endif()
