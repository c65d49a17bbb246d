ferrule_add_sources()
set_property(SOURCE passes/passes.c passes/portable/int8.c runtime/prepare/plan.c TARGET_DIRECTORY ferrule_objects
             PROPERTY COMPILE_DEFINITIONS $<TARGET_PROPERTY:ferrule_parts,INTERFACE_COMPILE_DEFINITIONS>)
