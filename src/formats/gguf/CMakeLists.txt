ferrule_add_sources()
ferrule_provide(GGUF)
