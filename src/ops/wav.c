/* The samples of a WAV file that a model is given as a string. */
#include "ops/rules.h"
#include "tensor/boxed.h"

#include <string.h>

enum { RIFF_HEAD = 12, CHUNK_HEAD = 8, FORMAT_SIZE = 16, PCM = 1, SAMPLE_BITS = 16 };

typedef struct WavFormat {
    uint16_t coding, channels;
    uint32_t rate, bytes_per_second;
    uint16_t frame_size, bits;
} WavFormat;

static void infer_decode_wav(Builder *b, const Node *node) {
    if (!check_type(b, node->inputs[0], FR_STRING, "the file") || !check_ranks(b, node->inputs[0], 0, 0, "the file"))
        return;
    builder_result(b, FR_I16, &(Shape){2, {builder_fresh(b), builder_fresh(b)}});
    builder_result(b, FR_I32, &(Shape){0});
}

/* NULL if the file has no such chunk, whole. */
static const char *find_chunk(const String *file, const char *name, uint32_t *size) {
    for (size_t at = RIFF_HEAD; at + CHUNK_HEAD <= file->length; at += CHUNK_HEAD + (size_t)*size + *size % 2) {
        memcpy(size, file->chars + at + 4, sizeof *size);
        if (memcmp(file->chars + at, name, 4) == 0)
            return *size <= file->length - at - CHUNK_HEAD ? file->chars + at + CHUNK_HEAD : NULL;
    }
    return NULL;
}

static fr_status evaluate_decode_wav(Evaluation *e) {
    const String *file = *(const String **)e->in[0].data;
    uint32_t format_size = 0, size = 0;
    bool is_riff = file && file->length >= RIFF_HEAD && memcmp(file->chars, "RIFF", 4) == 0;
    const char *described = is_riff ? find_chunk(file, "fmt ", &format_size) : NULL;
    const char *samples = is_riff ? find_chunk(file, "data", &size) : NULL;
    if (!described || !samples || format_size < FORMAT_SIZE)
        return fail(e->error, FR_INVALID_INPUT, "the string is not a whole WAV file");
    WavFormat format;
    memcpy(&format, described, sizeof format);
    if (format.coding != PCM || format.bits != SAMPLE_BITS || !format.channels)
        return fail(e->error, FR_INVALID_INPUT, "the WAV file must hold 16-bit PCM");
    TRY(e->allocate(e, 0, (int64_t[]){size / sizeof(int16_t) / format.channels, format.channels}));
    TRY(e->allocate(e, 1, NULL));
    if (tensor_count(&e->out[0]))
        memcpy(e->out[0].data, samples, tensor_bytes(&e->out[0]));
    *(uint32_t *)e->out[1].data = format.rate;
    return FR_OK;
}

const Op op_decode_wav = {
    .name = "decode_wav",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_decode_wav,
    .evaluate = evaluate_decode_wav,
};
