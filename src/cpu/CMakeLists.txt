# Each instruction set's folder is compiled with its own flags; kernel_set.c picks among them at run time.
file(GLOB sources CONFIGURE_DEPENDS *.c interpreter/*.c ops/*.c)
target_sources(ferrule_objects PRIVATE ${sources})
ferrule_provide(CPU)
set_property(SOURCE ${sources} TARGET_DIRECTORY ferrule_objects PROPERTY COMPILE_DEFINITIONS $<$<CONFIG:MinSizeRel>:FEW_LOOPS>)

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

if(EMSCRIPTEN)
  set(sets SIMD128)
  add_instruction_set(wasm/kernels.c -O2)
else()
  add_instruction_set(portable/kernels.c -Os) # the last resort is kept small
endif()

string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}/${CMAKE_SIZEOF_VOID_P}" processor)
if(processor MATCHES "^(x86_64|amd64)/8")
  set(sets AVX2)
  if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU) # there it cannot align the stack for wide vectors
    set(unaligned -Wa,-muse-unaligned-vector-move)
  endif()
  add_instruction_set(avx2/kernels.c -mavx2 -mfma -mf16c ${unaligned})
  set_property(SOURCE portable/kernels.c TARGET_DIRECTORY ferrule_objects PROPERTY COMPILE_DEFINITIONS $<$<CONFIG:MinSizeRel>:SMALLEST>)
  if(FERRULE_AVX512)
    list(APPEND sets AVX512)
    set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma ${unaligned})
    add_instruction_set(avx512/kernels.c ${avx512})
    add_instruction_set(avx512/quads.c ${avx512} -mavx512vnni)
    add_instruction_set(avx512/bf16.c ${avx512} -mavx512bf16)
    include(CheckCCompilerFlag)
    check_c_compiler_flag(-mamx-int8 FERRULE_CAN_USE_AMX)
    if(FERRULE_CAN_USE_AMX AND CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_BUILD_TYPE STREQUAL MinSizeRel)
      list(APPEND sets AMX)
      add_instruction_set(avx512/amx.c ${avx512} -mavx512bf16 -mamx-tile -mamx-int8 -mamx-bf16)
    endif()
  endif()
elseif(processor MATCHES "^(aarch64|arm64)/8")
  set(sets NEON NEON_DOT)
  add_instruction_set(neon/kernels.c)
  add_instruction_set(neon/quads.c $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8.2-a+dotprod>) # every Apple core has it
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-march=armv8.2-a+i8mm+bf16 FERRULE_CAN_USE_I8MM)
  if(FERRULE_CAN_USE_I8MM AND CMAKE_SYSTEM_NAME MATCHES "Linux|Android" AND NOT CMAKE_BUILD_TYPE STREQUAL MinSizeRel)
    list(APPEND sets NEON_MATRICES)
    # GCC would move all of a step's loads to its start, and spill sums for them.
    add_instruction_set(neon/matrices.c -march=armv8.2-a+i8mm+bf16 $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
  endif()
elseif(processor MATCHES "^(arm|aarch64).*/4") # a 32-bit system may run on a 64-bit kernel
  set(neon -march=armv7-a -mfpu=neon-vfpv4 $<$<C_COMPILER_ID:GNU>:-mfp16-format=ieee>)
  set(CMAKE_REQUIRED_FLAGS "-march=armv7-a -mfpu=neon-vfpv4")
  include(CheckIncludeFile)
  check_include_file(arm_neon.h FERRULE_CAN_USE_NEON) # not with the soft-float ABI
  if(FERRULE_CAN_USE_NEON)
    set(sets NEON)
    add_instruction_set(neon/kernels.c ${neon})
  endif()
endif()
list(TRANSFORM sets PREPEND FERRULE_HAS_)
set_property(SOURCE kernel_set.c TARGET_DIRECTORY ferrule_objects PROPERTY COMPILE_DEFINITIONS ${sets})
