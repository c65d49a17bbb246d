ferrule_add_sources()

set_source_files_properties(
  planning.c scheduler.c step.c TARGET_DIRECTORY ferrule_objects
  PROPERTIES COMPILE_DEFINITIONS "$<TARGET_PROPERTY:ferrule_parts,INTERFACE_COMPILE_DEFINITIONS>")
