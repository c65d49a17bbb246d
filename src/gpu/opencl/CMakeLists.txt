# Only the headers are needed: the OpenCL loader is opened at run time.
find_path(FERRULE_OPENCL_FOLDER CL/cl.h)
if(NOT FERRULE_OPENCL_FOLDER)
  message(STATUS "Leaving out the OpenCL back end: CL/cl.h was not found")
  return()
endif()

ferrule_add_sources()
ferrule_embed_kernels(opencl kernels/*.h)
ferrule_provide(OPENCL)
target_include_directories(ferrule_objects SYSTEM PUBLIC ${FERRULE_OPENCL_FOLDER})
