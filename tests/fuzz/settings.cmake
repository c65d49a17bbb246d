add_library(fuzz_exercise STATIC fuzz/exercise.c)
target_link_libraries(fuzz_exercise PUBLIC test_support)

# The targets include the command's readers of arrays.
if(NOT TARGET ferrule_command_parts)
  return()
endif()
add_library(fuzz_targets OBJECT fuzz/targets.c fuzz/sanitizers.c)
target_link_libraries(fuzz_targets PUBLIC ferrule_command_parts fuzz_exercise)

add_executable(fuzz_replay fuzz/replay.c)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)

# Every build compiles the fuzzer's own files, so that they are linted and cannot rot.
add_library(fuzz_entry OBJECT fuzz/fuzzer.c fuzz/mutate.c)
target_link_libraries(fuzz_entry PUBLIC test_support)
if(FERRULE_FUZZERS)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz_entry fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
