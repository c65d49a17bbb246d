ferrule_add_sources()
ferrule_embed_kernels(gpu)
