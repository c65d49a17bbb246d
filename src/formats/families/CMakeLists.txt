if(FERRULE_GGUF OR FERRULE_SAFETENSORS)
  ferrule_add_sources()
endif()
