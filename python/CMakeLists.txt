# The package, importable from this folder of the build tree, and installed into the wheel.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ferrule)

file(GLOB native CONFIGURE_DEPENDS native/*.c)
add_library(ferrule_python MODULE ${native})
target_link_libraries(ferrule_python PRIVATE ferrule_static Python::Module Python::NumPy)
set_target_properties(ferrule_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
ferrule_find_nvidia_wheels(ferrule_python ..)

file(GLOB_RECURSE modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ferrule CONFIGURE_DEPENDS ferrule/*.py ferrule/*.pyi ferrule/*.html ferrule/*.js)
foreach(module IN LISTS modules)
  add_custom_command(
    OUTPUT ${package}/${module}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/ferrule/${module} ${package}/${module}
    DEPENDS ferrule/${module})
  target_sources(ferrule_python PRIVATE ${package}/${module})
endforeach()

if(SKBUILD)
  install(TARGETS ferrule_python DESTINATION ferrule COMPONENT wheel)
  if(FERRULE_NOTICES) # a folder of those of the libraries that are linked in
    install(DIRECTORY ${FERRULE_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel)
  endif()
  if(TARGET ferrule)
    install(TARGETS ferrule DESTINATION ferrule/bin COMPONENT wheel)
  endif()
endif()
