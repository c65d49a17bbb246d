# The libraries that Ferrule and its tests link, as static archives for another platform. SOURCES is a folder with each
# one's source, which tools/platforms.sh fetches. Their notices are installed beside them.
cmake_minimum_required(VERSION 3.21)
project(ferrule_dependencies LANGUAGES C)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_options(-w -ffunction-sections -fdata-sections)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)

# Sets NAME to the folder of its source that holds `file`.
function(locate name file)
  file(GLOB_RECURSE found ${SOURCES}/${name}/${file})
  list(GET found 0 found)
  get_filename_component(folder ${found} DIRECTORY)
  set(${name} ${folder} PARENT_SCOPE)
endfunction()

function(provide name folder)
  cmake_parse_arguments(PARSE_ARGV 2 its "" "UNDER" "FILES;HEADERS;DEFINITIONS")
  list(TRANSFORM its_FILES PREPEND ${folder}/)
  file(GLOB files ${its_FILES})
  add_library(${name} STATIC ${files})
  target_compile_definitions(${name} PRIVATE ${its_DEFINITIONS})
  target_include_directories(${name} PRIVATE ${folder} ${z} ${cmocka} ${CMAKE_CURRENT_BINARY_DIR})
  install(TARGETS ${name} DESTINATION lib)
  install(FILES ${its_HEADERS} DESTINATION include/${its_UNDER})
  install(FILES ${SOURCES}/${name}/copyright DESTINATION notices RENAME ${name}.txt)
endfunction()

locate(cmocka cmocka_private.h)
provide(cmocka ${cmocka}/../src FILES cmocka.c HEADERS ${cmocka}/cmocka.h
        DEFINITIONS _UINTPTR_T HAVE_SIGNAL_H HAVE_INTTYPES_H HAVE_STRINGS_H HAVE_GCC_THREAD_LOCAL_STORAGE)
if(EMSCRIPTEN) # its library needs no other
  return()
endif()

locate(z inftrees.h)
provide(z ${z} FILES *.c HEADERS ${z}/zlib.h ${z}/zconf.h DEFINITIONS HAVE_UNISTD_H)

locate(minizip mztools.h)
provide(minizip ${minizip} FILES ioapi.c unzip.c zip.c UNDER minizip
        HEADERS ${minizip}/ioapi.h ${minizip}/unzip.h ${minizip}/zip.h)

locate(jansson jansson_private.h)
set(json_inline inline)
foreach(feature long_long localeconv atomic_builtins sync_builtins)
  set(json_have_${feature} 1)
endforeach()
configure_file(${jansson}/jansson_config.h.in jansson_config.h @ONLY)
file(TOUCH ${CMAKE_CURRENT_BINARY_DIR}/jansson_private_config.h)
provide(jansson ${jansson} FILES *.c HEADERS ${jansson}/jansson.h ${CMAKE_CURRENT_BINARY_DIR}/jansson_config.h
        DEFINITIONS HAVE_STDINT_H HAVE_UNISTD_H HAVE_FCNTL_H HAVE_ATOMIC_BUILTINS HAVE_OPEN HAVE_READ HAVE_CLOSE
                    HAVE_GETPID USE_URANDOM USE_WINDOWS_CRYPTOAPI)

locate(stb stb_image.h)
configure_file(${stb}/stb_image.h stb_image.c COPYONLY)
provide(stb ${CMAKE_CURRENT_BINARY_DIR} FILES stb_image.c HEADERS ${stb}/stb_image.h DEFINITIONS STB_IMAGE_IMPLEMENTATION)
