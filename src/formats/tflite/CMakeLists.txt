option(FERRULE_TFLITE "Load TFLite models" ON)

if(FERRULE_TFLITE)
  ferrule_add_sources()
  ferrule_provide(TFLITE)
endif()
