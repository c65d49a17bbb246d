ferrule_add_sources()
ferrule_provide(RAGGED)
