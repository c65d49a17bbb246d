# The libraries that users link, in which only the fr_ symbols can be seen.

add_library(ferrule_shared SHARED $<TARGET_OBJECTS:ferrule_objects>)
set_target_properties(ferrule_shared PROPERTIES EXPORT_NAME ferrule VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_libraries(ferrule_shared PRIVATE ${absorbed})
if(APPLE)
  if(absorbed) # our own names are hidden already
    set(exported -Wl,-exported_symbol,_fr_*)
  endif()
  target_link_options(ferrule_shared PRIVATE LINKER:-dead_strip ${exported})
elseif(WIN32)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/ferrule.h)
  file(READ include/ferrule.h header)
  string(REGEX MATCHALL "\nFR_API [^(]+" exports "${header}")
  list(TRANSFORM exports REPLACE "^[^(]*[ *]" "")
  list(JOIN exports "\n" exports)
  file(CONFIGURE OUTPUT ferrule.def CONTENT "EXPORTS\n${exports}\n")
  target_sources(ferrule_shared PRIVATE ${PROJECT_BINARY_DIR}/ferrule.def)
  set_target_properties(ferrule_shared PROPERTIES PREFIX "")
  target_link_options(ferrule_shared PRIVATE $<$<BOOL:${MINGW}>:-static-libgcc>)
else()
  file(CONFIGURE OUTPUT ferrule.map CONTENT "{ global: fr_*; local: *; };\n")
  target_link_options(ferrule_shared PRIVATE LINKER:--gc-sections,--version-script=${PROJECT_BINARY_DIR}/ferrule.map)
endif()

# Windows' objects have sections that a linker keeps one of by name, so other libraries cannot be hidden in ours.
if(WIN32)
  set(beside_static ${absorbed})
else()
  set(sealed_in ${absorbed})
endif()
if(MSVC) # its linker cannot join objects, so this archive shows the library's inner names too
  add_library(ferrule_static STATIC $<TARGET_OBJECTS:ferrule_objects>)
else()
  # Visibility means nothing to an archive. So the objects become one, whose hidden symbols can be made local.
  set(sealed ${PROJECT_BINARY_DIR}/ferrule.o)
  if(APPLE)
    set(localize ${exported})
  else()
    set(localize COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=fr_* --keep-global-symbol=__x86.* ${sealed})
  endif()
  if(CMAKE_C_COMPILER_TARGET)
    set(target ${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET})
  endif()
  file(GENERATE OUTPUT ferrule.objects CONTENT "\"$<JOIN:$<TARGET_OBJECTS:ferrule_objects>,\"\n\">\"\n") # too many for one line
  add_custom_command(
    OUTPUT ${sealed}
    COMMAND ${CMAKE_C_COMPILER} ${target} -r -nostdlib -o ${sealed} @ferrule.objects ${sealed_in} ${localize}
    DEPENDS ferrule_objects $<TARGET_OBJECTS:ferrule_objects>
    VERBATIM)
  add_library(ferrule_static STATIC ${sealed})
endif()
target_link_libraries(ferrule_static PRIVATE ${beside_static})
set_target_properties(ferrule_static PROPERTIES EXPORT_NAME static LINKER_LANGUAGE C)

get_target_property(dependencies ferrule_objects LINK_LIBRARIES)
foreach(library ferrule_shared ferrule_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ferrule)
  target_link_libraries(${library} PRIVATE ${dependencies})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
if(MSVC) # ferrule.lib is the DLL's
  set_target_properties(ferrule_static PROPERTIES OUTPUT_NAME ferrule_static)
endif()
add_library(ferrule::ferrule ALIAS ferrule_shared)
add_library(ferrule::static ALIAS ferrule_static)

# dlopen searches the caller's run path, so this is all it takes to find NVRTC, cuBLASLt and cuDNN in NVIDIA's wheels.
# `site_packages` leads there from the target's place in Ferrule's own wheel.
function(ferrule_find_nvidia_wheels target site_packages)
  set(folders cu13 cuda_nvrtc cublas cudnn)
  if(SKBUILD)
    list(TRANSFORM folders REPLACE ".+" "$ORIGIN/${site_packages}/nvidia/\\0/lib")
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${folders}")
  elseif(Python_SITELIB)
    list(TRANSFORM folders REPLACE ".+" "${Python_SITELIB}/nvidia/\\0/lib")
    set_target_properties(${target} PROPERTIES BUILD_RPATH "${folders}")
  endif()
endfunction()
