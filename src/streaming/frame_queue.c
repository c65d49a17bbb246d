#include "streaming/frame_queue.h"

#include "base/arithmetic.h"
#include "base/memory.h"

#include <string.h>

fr_status queue_begin(FrameQueue *queue, const Tensor *like, int axis, fr_error *error) {
    Tensor frame = *like;
    frame.shape[axis] = 1;
    TRY(tensor_measure(frame.type, frame.rank, frame.shape, &queue->frame_bytes, error));
    queue->like = tensor_over(frame.type, frame.rank, frame.shape, NULL);
    queue->like.strides[axis] = tensor_count(&frame);
    queue->axis = axis;
    queue->first = queue->count = 0;
    return FR_OK;
}

void queue_free(FrameQueue *queue) {
    memory_free(queue->bytes);
    *queue = (FrameQueue){0};
}

bool queue_suits(const FrameQueue *queue, const Tensor *frames) {
    Tensor frame = *frames;
    frame.shape[queue->axis] = 1;
    return frame.type == queue->like.type && tensor_same_shape(&frame, &queue->like);
}

static unsigned char *frame_at(const FrameQueue *queue, int64_t at) {
    return queue->bytes + (size_t)(queue->first + at) * queue->frame_bytes;
}

fr_status queue_reserve(FrameQueue *queue, int64_t more, fr_error *error) {
    Tensor all = queue->like;
    all.shape[queue->axis] = queue->count + more;
    size_t bytes;
    TRY(tensor_measure(all.type, all.rank, all.shape, &bytes, error));
    if (queue->bytes && (size_t)queue->first * queue->frame_bytes + bytes <= queue->capacity)
        return FR_OK;
    /* Twice the room, so that frames are moved to the front only once as many have passed. */
    if (!queue->bytes || bytes > queue->capacity / 2) {
        unsigned char *grown = memory_resize(queue->bytes, 2, bytes);
        if (!grown)
            return fail_memory(error);
        queue->bytes = grown;
        queue->capacity = 2 * bytes;
    }
    memmove(queue->bytes, frame_at(queue, 0), (size_t)queue->count * queue->frame_bytes);
    queue->first = 0;
    return FR_OK;
}

Tensor queue_view(const FrameQueue *queue, int64_t at, int64_t count) {
    Tensor view = queue->like;
    view.shape[queue->axis] = count;
    view.data = queue->bytes ? frame_at(queue, at) : NULL;
    return view;
}

void queue_clear(FrameQueue *queue, int64_t at, int64_t count) {
    memset(frame_at(queue, at), 0, (size_t)count * queue->frame_bytes);
}

void queue_drop(FrameQueue *queue, int64_t count) {
    count = min_i64(count, queue->count);
    queue->count -= count;
    queue->first = queue->count ? queue->first + count : 0;
}
