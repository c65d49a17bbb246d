option(FERRULE_NNEF "Load and save NNEF models" ON)
option(FERRULE_ARCHIVES "Load models from tar, gzip and zip files; NNEF needs it" ${FERRULE_NNEF})
if(FERRULE_NNEF)
  set(FERRULE_ARCHIVES ON)
endif()

ferrule_add_sources()
