# Elsewhere only the tests build this folder, against a double of the Objective-C runtime.
if(APPLE)
  ferrule_add_sources()
  ferrule_embed_kernels(metal *.metal)
  ferrule_provide(METAL)
endif()
