ferrule_watch_heap(nnef_robustness)
target_compile_definitions(nnef_robustness PRIVATE FIXTURE="${CMAKE_CURRENT_LIST_DIR}/version_1.nnef.tgz")
