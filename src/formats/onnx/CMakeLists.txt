option(FERRULE_ONNX "Load ONNX models" ON)

if(FERRULE_ONNX)
  ferrule_add_sources()
  ferrule_provide(ONNX)
endif()
