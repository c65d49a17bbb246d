ferrule_add_sources()
