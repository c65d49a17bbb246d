target_sources(streaming_stacks PRIVATE streaming/layers.c streaming/streaming.c)
target_sources(streaming_streams PRIVATE streaming/layers.c streaming/streaming.c)
ferrule_watch_heap(streaming_streams)
target_link_options(streaming_streams PRIVATE LINKER:--wrap=mutex_lock)
