# Jansson goes into the library, so that a program needs nothing more at run time.
find_path(JANSSON_INCLUDE jansson.h)
find_library(JANSSON_ARCHIVE ${CMAKE_STATIC_LIBRARY_PREFIX}jansson${CMAKE_STATIC_LIBRARY_SUFFIX})
if(NOT JANSSON_INCLUDE OR NOT JANSSON_ARCHIVE)
  message(WARNING "Leaving out safetensors checkpoints: they need libjansson-dev")
  return()
endif()
ferrule_add_sources()
ferrule_provide(SAFETENSORS)
set(archive ${JANSSON_ARCHIVE})
if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF AND NOT CMAKE_CROSSCOMPILING)
  # Debian builds it for executables. All that keeps it from a shared library is `stdin`, in a function that we never call.
  set(archive ${CMAKE_CURRENT_BINARY_DIR}/libjansson.a)
  execute_process(COMMAND ${CMAKE_OBJCOPY} --redefine-sym stdin=jansson_stdin ${JANSSON_ARCHIVE} ${archive}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()
ferrule_absorb(${archive})
set_source_files_properties(safetensors.c TARGET_DIRECTORY ferrule_objects PROPERTIES INCLUDE_DIRECTORIES
                                                                                      ${JANSSON_INCLUDE})
