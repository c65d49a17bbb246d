# The libraries that users link, in which only the fr_ symbols can be seen.

add_library(ferrule_shared SHARED $<TARGET_OBJECTS:ferrule_objects>)
set_target_properties(ferrule_shared PROPERTIES EXPORT_NAME ferrule VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(ferrule_shared PRIVATE $<IF:$<PLATFORM_ID:Darwin>,LINKER:-dead_strip,LINKER:--gc-sections>)
target_link_libraries(ferrule_shared PRIVATE ${absorbed})
if(absorbed)
  target_link_options(ferrule_shared PRIVATE $<IF:$<PLATFORM_ID:Darwin>,LINKER:-exported_symbol$<COMMA>_fr_*,LINKER:--exclude-libs=ALL>)
endif()

# Visibility means nothing to an archive. So the objects become one, whose hidden symbols can be made local.
set(sealed ${PROJECT_BINARY_DIR}/ferrule.o)
if(APPLE)
  set(localize -Wl,-exported_symbol,_fr_*)
else()
  set(localize COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=fr_* --keep-global-symbol=__x86.* ${sealed})
endif()
add_custom_command(
  OUTPUT ${sealed}
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${sealed} $<TARGET_OBJECTS:ferrule_objects> ${absorbed} ${localize}
  DEPENDS ferrule_objects $<TARGET_OBJECTS:ferrule_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(ferrule_static STATIC ${sealed})
set_target_properties(ferrule_static PROPERTIES EXPORT_NAME static LINKER_LANGUAGE C)

get_target_property(dependencies ferrule_objects LINK_LIBRARIES)
foreach(library ferrule_shared ferrule_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ferrule)
  target_link_libraries(${library} PRIVATE ${dependencies})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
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
