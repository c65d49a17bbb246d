ferrule_add_sources()

set_source_files_properties(parts.c TARGET_DIRECTORY ferrule_objects
                            PROPERTIES COMPILE_DEFINITIONS "FERRULE_VERSION=\"${PROJECT_VERSION}\"")
