# Each instruction set's folder is compiled with its own flags; kernel_set.c picks among them at run time.
file(GLOB sources CONFIGURE_DEPENDS *.c interpreter/*.c ops/*.c)
target_sources(ferrule_objects PRIVATE ${sources})
ferrule_provide(CPU)

option(FERRULE_AVX512 "Build the AVX-512 kernels; without them, processors that have it run the AVX2 ones" ON)

# In a build that is made small the kernels stay fast, unless their own flags say otherwise.
# A fuzzer learns nothing from their branches.
function(add_instruction_set source)
  if(FERRULE_FUZZERS)
    list(APPEND ARGN -fno-sanitize=fuzzer-no-link,undefined)
  endif()
  target_sources(ferrule_objects PRIVATE ${source})
  set_source_files_properties(${source} TARGET_DIRECTORY ferrule_objects PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:MinSizeRel>:-O2;-falign-functions=1;-falign-jumps=1;-falign-loops=1;-DFEW_LOOPS>;${ARGN}")
endfunction()

# The last resort is kept small.
add_instruction_set(portable/kernels.c -Os)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  add_instruction_set(avx2/kernels.c -mavx2 -mfma -mf16c)
  set_property(SOURCE portable/kernels.c TARGET_DIRECTORY ferrule_objects PROPERTY COMPILE_DEFINITIONS $<$<CONFIG:MinSizeRel>:SMALLEST>)
  if(FERRULE_AVX512)
    add_instruction_set(avx512/kernels.c ${avx512})
    add_instruction_set(avx512/quads.c ${avx512} -mavx512vnni)
    add_instruction_set(avx512/bf16.c ${avx512} -mavx512bf16)
    set_property(SOURCE kernel_set.c TARGET_DIRECTORY ferrule_objects PROPERTY COMPILE_DEFINITIONS FERRULE_HAS_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  add_instruction_set(neon/kernels.c)
  add_instruction_set(neon/quads.c $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8.2-a+dotprod>) # every Apple core has it
endif()
