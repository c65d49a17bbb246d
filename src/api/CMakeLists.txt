ferrule_add_sources()

set_source_files_properties(
  calibrate.c locate.c parts.c save.c TARGET_DIRECTORY ferrule_objects
  PROPERTIES COMPILE_DEFINITIONS
             "FERRULE_VERSION=\"${PROJECT_VERSION}\";$<TARGET_PROPERTY:ferrule_parts,INTERFACE_COMPILE_DEFINITIONS>")
