# Each instruction set's folder is compiled with its own flags; kernel_set.c picks among them at run time.
file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c)
target_sources(ferrule_objects PRIVATE ${sources})
ferrule_provide(CPU)

# The kernels stay fast in a build that is otherwise made small.
function(add_instruction_set source)
  target_sources(ferrule_objects PRIVATE ${source})
  set_source_files_properties(${source} TARGET_DIRECTORY ferrule_objects PROPERTIES COMPILE_OPTIONS "${ARGN};$<$<CONFIG:MinSizeRel>:-O2>")
endfunction()

# The last resort is kept small.
add_instruction_set(portable/kernels.c -Os)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  add_instruction_set(avx2/kernels.c -mavx2 -mfma -mf16c)
  add_instruction_set(avx512/kernels.c ${avx512})
  add_instruction_set(avx512/quads.c ${avx512} -mavx512vnni)
  add_instruction_set(avx512/bf16.c ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  add_instruction_set(neon/kernels.c)
  add_instruction_set(neon/quads.c -march=armv8.2-a+dotprod)
endif()
