target_sources(pulse_stacks PRIVATE pulse/layers.c pulse/streaming.c)
target_sources(pulse_streams PRIVATE pulse/layers.c pulse/streaming.c)
ferrule_watch_heap(pulse_streams)
target_link_options(pulse_streams PRIVATE LINKER:--wrap=pthread_mutex_lock)
