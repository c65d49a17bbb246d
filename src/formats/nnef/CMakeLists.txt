option(FERRULE_NNEF "Load and save NNEF models" ON)

if(FERRULE_NNEF)
  find_package(ZLIB REQUIRED)
  target_link_libraries(ferrule_objects PUBLIC ZLIB::ZLIB)
  ferrule_add_sources()
  ferrule_embed_kernels(nnef fragments/*)
  ferrule_provide(NNEF)
endif()
