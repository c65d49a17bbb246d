ferrule_add_sources()
ferrule_provide(GGUF)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/tensor/blocks.c TARGET_DIRECTORY ferrule_objects
                            PROPERTIES COMPILE_DEFINITIONS FERRULE_HAS_GGUF)
