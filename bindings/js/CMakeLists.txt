# The JavaScript package, in the build's top folder: this folder's files, and the library as two modules. ferrule.mjs
# takes the one with threads where memory can be shared.
set(package ferrule.mjs core.mjs values.mjs ferrule.d.mts)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${package})
set(exports _malloc _free)
foreach(file IN LISTS package)
  configure_file(${file} ${PROJECT_BINARY_DIR}/${file} COPYONLY)
  file(READ ${file} text)
  string(REGEX MATCHALL "_fr_[a-z_]+" used "${text}")
  list(APPEND exports ${used})
endforeach()
list(REMOVE_DUPLICATES exports)
list(JOIN exports "," exports)
foreach(file index.html page.mjs worker.mjs)
  configure_file(example/${file} ${PROJECT_BINARY_DIR}/example/${file} COPYONLY)
endforeach()
configure_file(package.json ${PROJECT_BINARY_DIR}/package.json @ONLY)
configure_file(${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_BINARY_DIR}/LICENSE COPYONLY)
configure_file(${EMSCRIPTEN_ROOT_PATH}/LICENSE ${PROJECT_BINARY_DIR}/notices/emscripten.txt COPYONLY)
configure_file(${EMSCRIPTEN_ROOT_PATH}/system/lib/libc/musl/COPYRIGHT ${PROJECT_BINARY_DIR}/notices/musl.txt COPYONLY)

function(add_module name)
  add_executable(${name} $<TARGET_OBJECTS:ferrule_objects>)
  set_target_properties(${name} PROPERTIES SUFFIX .mjs LINKER_LANGUAGE C RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # The stack lies lowest, so that its overflow traps.
  target_link_options(
    ${name} PRIVATE --no-entry -msimd128 -sEXPORT_ES6 -sMODULARIZE -sENVIRONMENT=web,worker,node -sFILESYSTEM=0
    -sWASM_BIGINT -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=2MB -sDYNAMIC_EXECUTION=0 LINKER:--stack-first
    -sEXPORTED_FUNCTIONS=${exports} ${ARGN})
endfunction()

add_module(ferrule-single -sEXPORTED_RUNTIME_METHODS=wasmMemory)
# core.mjs starts the workers. A thread that finds none is not started, which the library takes in its stride.
add_module(ferrule-threads -sEXPORTED_RUNTIME_METHODS=wasmMemory,PThread -pthread -sPTHREAD_POOL_SIZE_STRICT=2
           -Wno-pthreads-mem-growth)
