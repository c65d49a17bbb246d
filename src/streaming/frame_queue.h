/* Frames of a stream that wait on the host, oldest first. They are stored time-major, whatever the tensor's axes. */
#pragma once

#include "tensor/tensor.h"

typedef struct FrameQueue {
    Tensor like; /* the type and the other extents */
    int axis;
    size_t frame_bytes;
    unsigned char *bytes;
    size_t capacity;
    int64_t first, count;
} FrameQueue;

/* Empties it, and keeps its memory. A zeroed queue is ready for this. */
fr_status queue_begin(FrameQueue *queue, const Tensor *like, int axis, fr_error *error);
void queue_free(FrameQueue *queue);

bool queue_suits(const FrameQueue *queue, const Tensor *frames);
fr_status queue_reserve(FrameQueue *queue, int64_t more, fr_error *error); /* room after the last frame */

/* `count` frames from the `at`th, which may lie in that room. */
Tensor queue_view(const FrameQueue *queue, int64_t at, int64_t count);
void queue_clear(FrameQueue *queue, int64_t at, int64_t count); /* to zeros */
void queue_drop(FrameQueue *queue, int64_t count);              /* the oldest */
