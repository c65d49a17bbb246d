# How a folder of src/ joins the library.

# Adds every C file under the calling folder, apart from subfolders that have a CMakeLists.txt of their own.
# Such a folder is left out if there is an option FERRULE_<FOLDER> and it is off.
function(ferrule_add_sources)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  file(GLOB nested CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list_file IN LISTS nested)
    get_filename_component(folder "${list_file}" DIRECTORY)
    file(GLOB_RECURSE theirs "${folder}/*.c")
    list(REMOVE_ITEM sources ${theirs} "")
    get_filename_component(part "${folder}" NAME)
    string(TOUPPER "FERRULE_${part}" switch)
    if(NOT DEFINED ${switch} OR ${switch})
      add_subdirectory("${folder}")
    endif()
  endforeach()
  target_sources(ferrule_objects PRIVATE ${sources})
endfunction()

# Sets `source` to a C file that holds the kernel as `const char PREFIX_NAME_EXTENSION[]`.
function(ferrule_embed_file kernel prefix source)
  get_filename_component(name "${kernel}" NAME)
  string(MAKE_C_IDENTIFIER "${prefix}_${name}" symbol)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND ${CMAKE_COMMAND} -DINPUT=${kernel} -DOUTPUT=${output} -DSYMBOL=${symbol} -P
            ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS "${kernel}" ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    VERBATIM)
  set(${source} "${output}" PARENT_SCOPE)
endfunction()

# Embeds each file under the calling folder that matches the pattern.
function(ferrule_embed_kernels prefix pattern)
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${pattern})
  set(outputs "")
  foreach(kernel IN LISTS kernels)
    ferrule_embed_file("${kernel}" ${prefix} output)
    list(APPEND outputs "${output}")
  endforeach()
  add_custom_target(embed_${prefix} DEPENDS ${outputs})
  add_dependencies(ferrule_objects embed_${prefix})
  target_sources(ferrule_objects PRIVATE ${outputs})
endfunction()

# Tells the sources and the tests that an optional part was built as FERRULE_HAS_<PART>, and lists it in FERRULE_PARTS.
function(ferrule_provide part)
  set_property(GLOBAL APPEND PROPERTY FERRULE_PARTS ${part})
  target_compile_definitions(ferrule_objects PUBLIC FERRULE_HAS_${part})
endfunction()

# Makes a static archive of position-independent code part of the library, with its symbols hidden.
function(ferrule_absorb archive)
  set_property(GLOBAL APPEND PROPERTY FERRULE_ABSORBED ${archive})
endfunction()
