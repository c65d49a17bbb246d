if(NOT FERRULE_CUDA AND NOT FERRULE_METAL AND NOT FERRULE_OPENCL)
  return()
endif()

ferrule_add_sources()
ferrule_provide(GPU)
ferrule_embed_kernels(gpu kernels/*.h)
