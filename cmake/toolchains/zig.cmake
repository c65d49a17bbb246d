# Linux for the triple in the environment's ZIG_TARGET, by the clang and C libraries of the Python package `ziglang`.
set(triple $ENV{ZIG_TARGET})
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR "${triple}")
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_C_COMPILER ${CMAKE_CURRENT_LIST_DIR}/zig-cc)
set(CMAKE_C_FLAGS_INIT --target=${triple}) # the script says so too, but a compiler cache cannot see that
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF) # zig's lacks --dependency-file
foreach(tool ar ranlib objcopy strip)
  string(TOUPPER ${tool} name)
  find_program(CMAKE_${name} ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu-${tool} REQUIRED NO_CMAKE_FIND_ROOT_PATH)
endforeach()
if(triple MATCHES musl)
  set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${CMAKE_SYSTEM_PROCESSOR})
endif()
