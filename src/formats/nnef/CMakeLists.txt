ferrule_add_sources()
ferrule_embed_kernels(nnef fragments/*)
ferrule_provide(NNEF)
