option(FERRULE_TENSORFLOW "Load TensorFlow graphs and SavedModels" ON)

if(FERRULE_TENSORFLOW)
  ferrule_add_sources()
  ferrule_provide(TENSORFLOW)
endif()
